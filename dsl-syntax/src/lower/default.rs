//! `Default::default()`, whose type may be settled only by what comes after it.

use proc_macro2::Span;

use super::Lowerer;
use super::definition::DEFAULT;
use super::scope::{Frame, Meaning};
use super::types::Head;
use crate::fault::{Fault, Result};
use crate::tree::{BodyId, Expr, Kind, TypeId};

impl Lowerer<'_> {
    pub(super) fn default_of(&mut self, ty: TypeId, span: Span) -> Expr {
        let body = self.declare_body();
        self.open_defaults.push((body, ty, span));
        self.value_of(body, span)
    }

    /// Calls a body that has no parameters.
    pub(super) fn value_of(&mut self, body: BodyId, span: Span) -> Expr {
        let function = Box::new(self.node(Kind::Function(body), span));
        self.node(Kind::Call(function, Vec::new()), span)
    }

    /// Call once all other bodies are lowered.
    pub(super) fn defaults(&mut self) -> Result<()> {
        while let Some((body, ty, span)) = self.open_defaults.pop() {
            let value = |this: &mut Self| this.default_value(body, ty, span);
            self.define_body(body, Frame::new(ty), |_| Ok(Vec::new()), value)?;
            self.used_items()?;
        }
        Ok(())
    }

    fn default_value(&mut self, body: BodyId, ty: TypeId, span: Span) -> Result<Expr> {
        let parts = self.types.parts(ty).to_vec();
        let kind = match self.types.head(ty) {
            Head::Int(_) | Head::AnyInt => Kind::Int(0),
            Head::Bool => Kind::Bool(false),
            Head::Text => Kind::Text("".into()),
            Head::Option => Kind::Option(None),
            Head::Tuple => {
                self.types.check_size(ty, span)?;
                Kind::List(parts.into_iter().map(|part| self.default_of(part, span)).collect())
            }
            Head::Iter => {
                let [start, end] = [0; 2].map(|at| Some(Box::new(self.node(Kind::Int(at), span))));
                Kind::Range { start, end, inclusive: false, ty: parts[0] }
            }
            // Its length is not in our types.
            Head::List if self.types.may_be_array(ty) => {
                let what = "the default of what may be an array";
                return Err(Fault::unsupported(span, what, "write the value, as in `[0; 4]`"));
            }
            head if head.is_collection() || head == Head::AnyCollection => Kind::List(Vec::new()),
            Head::Named(id) if let Some(made) = self.definitions[id].default_body => {
                return Ok(self.value_of(made, span));
            }
            Head::Named(id) if let Some(variant) = self.definitions[id].derived_default => {
                self.definitions[id].default_body = Some(body);
                let constructor = self.definitions[id].variants[variant].clone();
                let fields = constructor.fields.iter().map(|&field| self.default_of(field, span));
                let fields = fields.enumerate().collect();
                Kind::Record { variant: constructor.variant, fields, base: None }
            }
            _ if let Some(Meaning::Function(callee)) = self.associated(ty, DEFAULT)? => {
                return Ok(self.value_of(callee.body, span));
            }
            _ => return Err(self.types.unexpected("a type with a default", ty, span)),
        };
        Ok(self.node(kind, span))
    }
}
