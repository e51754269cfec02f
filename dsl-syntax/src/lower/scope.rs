//! Names: what each refers to, and what closures capture.

use std::sync::Arc;

use proc_macro2::Span;
use syn::Ident;
use syn::ext::IdentExt;

use super::Lowerer;
use super::advice::{is_standard, unknown_path};
use super::types::Head;
use crate::fault::{Fault, Result};
use crate::module::Space;
use crate::tree::{Body, BodyId, Capture, Expr, Kind, Pattern, Slot, TypeId, Variable, Variant};

pub(super) struct Binding {
    name: String,
    pub(super) meaning: Meaning,
    /// How many bodies enclose the one that declares it.
    depth: usize,
}

#[derive(Clone)]
pub(super) enum Meaning {
    Local(Slot),
    Const(BodyId, TypeId),
    Function(Callee),
    /// A variant of an enum, or a struct as a value.
    Variant(Constructor),
    /// A struct, an enum or an alias.
    Type(TypeId),
    /// A `use`, with its full path. It may be of a value, a type or a module.
    Import(String),
}

/// A variant with its types.
#[derive(Clone)]
pub(super) struct Constructor {
    pub(super) variant: Arc<Variant>,
    pub(super) ty: TypeId,
    pub(super) fields: Vec<TypeId>,
}

#[derive(Clone)]
pub(super) struct Callee {
    pub(super) body: BodyId,
    pub(super) ty: TypeId,
    /// By parameter: whether it is written as a `&`.
    pub(super) is_shared: Vec<bool>,
    pub(super) has_self: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Immutable,
    Mutable,
    /// A variable of a body around this closure.
    Captured,
}

#[derive(Clone)]
pub(super) struct Local {
    pub(super) name: String,
    pub(super) ty: TypeId,
    pub(super) access: Access,
}

/// Something an expression does whose order can matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Read(Slot),
    Write(Slot),
    Call,
}

/// A loop or labelled block that `break` can leave.
pub(super) struct Target {
    pub(super) name: Option<Ident>,
    pub(super) is_loop: bool,
    pub(super) has_exit: bool,
    pub(super) ty: TypeId,
}

/// The state of one body while it is lowered.
pub(super) struct Frame {
    /// By `Slot`.
    pub(super) locals: Vec<Local>,
    /// By `Label`.
    pub(super) targets: Vec<Target>,
    /// In source order.
    pub(super) effects: Vec<Effect>,
    pub(super) result: TypeId,
    is_closure: bool,
    is_move: bool,
    captures: Vec<Capture>,
    /// Each mention of a captured variable, with the fields that follow it.
    mentions: Vec<(Slot, Vec<usize>)>,
}

impl Frame {
    pub(super) fn new(result: TypeId) -> Self {
        Self {
            locals: Vec::new(),
            targets: Vec::new(),
            effects: Vec::new(),
            result,
            is_closure: false,
            is_move: false,
            captures: Vec::new(),
            mentions: Vec::new(),
        }
    }

    pub(super) fn of_closure(result: TypeId, is_move: bool) -> Self {
        Self { is_closure: true, is_move, ..Self::new(result) }
    }

    pub(super) fn add(&mut self, name: String, ty: TypeId, access: Access) -> Slot {
        self.locals.push(Local { name, ty, access });
        Slot(self.locals.len() - 1)
    }

    pub(super) fn variables(&self, slots: impl Iterator<Item = Slot>) -> Vec<Variable> {
        slots.map(|slot| Variable { name: self.locals[slot.0].name.clone(), slot }).collect()
    }

    fn mention(&mut self, slot: Slot, path: Vec<usize>) {
        if self.locals[slot.0].access == Access::Captured {
            self.mentions.push((slot, path));
        }
    }

    /// Notes that only this field is used of `base`, which has just been lowered.
    pub(super) fn narrow_mention(&mut self, mut base: &Expr, field: usize) {
        while let Kind::Field(inner, _) | Kind::Deref(inner) = &base.kind {
            base = inner;
        }
        if let (Kind::Local(variable), Some((slot, path))) = (&base.kind, self.mentions.last_mut())
            && variable == slot
        {
            path.push(field);
        }
    }

    fn capture(&mut self, outer: Slot, local: &Local) -> Slot {
        if let Some(capture) = self.captures.iter().find(|capture| capture.outer == outer) {
            return capture.inner;
        }
        let inner = self.add(local.name.clone(), local.ty, Access::Captured);
        self.captures.push(Capture { outer, inner, is_shared: false, parts: Vec::new() });
        inner
    }
}

impl Lowerer<'_> {
    pub(super) fn define(&mut self, name: String, meaning: Meaning) {
        let depth = self.outer_frames.len();
        self.names.push(Binding { name, meaning, depth });
    }

    pub(super) fn define_local(
        &mut self,
        name: &Ident,
        ty: TypeId,
        access: Access,
    ) -> Result<Slot> {
        self.types.check_size(ty, name.span())?;
        let slot = self.frame.add(name.unraw().to_string(), ty, access);
        self.define(name.unraw().to_string(), Meaning::Local(slot));
        Ok(slot)
    }

    pub(super) fn temporary(&mut self, ty: TypeId) -> Slot {
        self.frame.add(String::new(), ty, Access::Immutable)
    }

    /// Forgets the names that `lower` defines.
    pub(super) fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.names.len();
        let result = lower(self);
        self.names.truncate(outer);
        result
    }

    pub(super) fn binding(&self, name: &str, space: Space) -> Option<&Binding> {
        self.names.iter().rev().filter(|binding| binding.name == name).find(|binding| match binding
            .meaning
        {
            Meaning::Import(_) => true,
            Meaning::Type(_) => space == Space::Type,
            _ => space != Space::Type,
        })
    }

    /// The variable that `name` refers to, captured into this body if need be.
    pub(super) fn local_named(&mut self, name: &Ident) -> Result<Option<Slot>> {
        let Some(&Binding { meaning: Meaning::Local(mut slot), depth, .. }) =
            self.binding(&name.unraw().to_string(), Space::Value)
        else {
            return Ok(None);
        };
        let local = self.outer_frames.get(depth).unwrap_or(&self.frame).locals[slot.0].clone();
        for frame in self.outer_frames.iter_mut().chain([&mut self.frame]).skip(depth + 1) {
            if !frame.is_closure {
                let message =
                    format!("a `fn` or `const` cannot see `{name}`: pass it as an argument");
                return Err(Fault::new(name.span(), message).or_invalid_rust());
            }
            slot = frame.capture(slot, &local);
        }
        self.frame.effects.push(Effect::Read(slot));
        self.frame.mention(slot, Vec::new());
        Ok(Some(slot))
    }

    /// Notes that a variable is changed, so that each closure on the way to it shares it.
    pub(super) fn change_variable(&mut self, mut slot: Slot, span: Span) -> Result<()> {
        self.frame.effects.push(Effect::Write(slot));
        for frame in std::iter::once(&mut self.frame).chain(self.outer_frames.iter_mut().rev()) {
            let Local { name, access, .. } = &frame.locals[slot.0];
            match frame.captures.iter_mut().find(|capture| capture.inner == slot) {
                // Copying such a closure would copy the variable, which ours do not.
                Some(_) if frame.is_move => {
                    let what = format!("a `move` closure that changes `{name}`");
                    let instead = "drop the `move`, or use a `for` loop";
                    return Err(Fault::unsupported(span, &what, instead));
                }
                Some(capture) => (capture.is_shared, slot) = (true, capture.outer),
                None if *access == Access::Immutable => {
                    let message = format!("`{name}` is changed here: declare it `mut`");
                    return Err(Fault::new(span, message).or_invalid_rust());
                }
                None => break,
            }
        }
        Ok(())
    }

    pub(super) fn declare_body(&mut self) -> BodyId {
        self.bodies.push(None);
        BodyId(self.bodies.len() - 1)
    }

    /// Lowers the parameters and then the value of body `id`, in a frame of its own.
    pub(super) fn define_body(
        &mut self,
        id: BodyId,
        frame: Frame,
        parameters: impl FnOnce(&mut Self) -> Result<Vec<Pattern>>,
        value: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<()> {
        self.outer_frames.push(std::mem::replace(&mut self.frame, frame));
        let (parameters, shown, value) = self.scoped(|this| {
            let parameters = parameters(this)?;
            let shown = this.frame.variables((0..this.frame.locals.len()).map(Slot));
            Ok((parameters, shown, value(this)?))
        })?;
        let outer = self.outer_frames.pop().expect("pushed above");
        let Frame { locals, mut captures, effects, mut mentions, .. } =
            std::mem::replace(&mut self.frame, outer);
        mentions.sort_by(|a, b| (a.0.0, &a.1).cmp(&(b.0.0, &b.1)));
        mentions.dedup();
        for capture in &mut captures {
            let Capture { outer, inner, is_shared, .. } = *capture;
            let head = self.types.head(locals[inner.0].ty);
            let may_see_changes = match head {
                Head::Int(_) | Head::AnyInt | Head::Bool => false,
                Head::Mut | Head::Named(_) | Head::Tuple | Head::Reverse | Head::Unknown => true,
                _ => is_shared,
            };
            for (_, path) in mentions.iter().filter(|mention| mention.0 == inner) {
                self.frame.mention(outer, path.clone());
                capture.parts.extend(may_see_changes.then(|| path.clone()));
            }
            let writes =
                is_shared || (head == Head::Mut && effects.contains(&Effect::Write(inner)));
            self.frame.effects.push(Effect::Read(outer));
            self.frame.effects.extend(writes.then_some(Effect::Write(outer)));
        }
        let slots = locals.len();
        self.bodies[id.0] = Some(Body { parameters, captures, slots, shown, value });
        Ok(())
    }
}

pub(super) fn unknown_name(name: &str, span: Span) -> Fault {
    if is_standard(name) {
        return unknown_path(name, span);
    }
    let message = format!(
        "`{name}` is not defined where the attribute can see it: move it into \
         the body, or into a `#[collectives] mod` with this function"
    );
    Fault::refusal(span, message).or_invalid_rust()
}
