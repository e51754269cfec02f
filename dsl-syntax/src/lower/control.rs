//! Blocks, statements, branches and loops.

use proc_macro2::Span;
use syn::Stmt;

use super::scope::{Access, Effect, Target};
use super::types::Head;
use super::{Lowerer, Typed};
use crate::fault::{Fault, Result};
use crate::tree::{Arm, Expr, Header, Kind, Label, Loop, Pattern, Slot, TypeId, Variable};

impl Lowerer<'_> {
    pub(super) fn block(&mut self, block: &syn::Block) -> Result<Typed> {
        self.scoped(|this| {
            let items = block.stmts.iter().filter_map(|statement| match statement {
                Stmt::Item(item) => Some(item),
                _ => None,
            });
            this.items(&items.collect::<Vec<_>>())?;

            let (mut statements, mut tail) = (Vec::new(), None::<Typed>);
            for statement in &block.stmts {
                statements.extend(tail.take().map(|earlier| earlier.expr));
                match statement {
                    Stmt::Item(_) => {}
                    Stmt::Local(local) => statements.extend(this.let_statement(local)?),
                    Stmt::Expr(expr, None) => tail = Some(this.expr(expr)?),
                    Stmt::Expr(expr, Some(_)) => statements.push(this.expr(expr)?.expr),
                    Stmt::Macro(call) if call.semi_token.is_none() => {
                        tail = Some(this.macro_call(&call.mac)?);
                    }
                    Stmt::Macro(call) => statements.push(this.macro_call(&call.mac)?.expr),
                }
            }
            let (value, ty) = match tail {
                Some(Typed { expr, ty }) => (Some(Box::new(expr)), ty),
                // It is `()` or it never finishes, and neither says anything about an integer.
                None => (None, this.types.unknown()),
            };
            Ok(this.typed(Kind::Block { statements, value }, ty, block.brace_token.span.open()))
        })
    }

    fn let_statement(&mut self, local: &syn::Local) -> Result<Option<Expr>> {
        let (pattern, ty) = match &local.pat {
            syn::Pat::Type(typed) => (&*typed.pat, self.annotation(&typed.ty)?),
            pattern => (pattern, self.types.unknown()),
        };
        let Some(init) = &local.init else {
            let first = self.frame.locals.len();
            self.pattern(pattern, ty)?;
            for assigned_later in &mut self.frame.locals[first..] {
                assigned_later.access = Access::Mutable;
            }
            return Ok(None);
        };
        let array = match &local.pat {
            syn::Pat::Type(typed) => self.array_from_fn(&init.expr, &typed.ty),
            _ => None,
        };
        let value = Box::new(self.check(array.as_ref().unwrap_or(&init.expr), ty)?);
        let otherwise = match &init.diverge {
            Some((_, otherwise)) => Some(Box::new(self.expr(otherwise)?.expr)),
            None => None,
        };
        let pattern = self.pattern(pattern, ty)?;
        Ok(Some(self.node(Kind::Let { pattern, value, otherwise }, local.let_token.span)))
    }

    pub(super) fn labelled_block(&mut self, block: &syn::ExprBlock) -> Result<Typed> {
        let Some(name) = &block.label else { return self.block(&block.block) };
        let ty = self.types.unknown();
        let label = self.open_target(&block.label, false, ty);
        let value = self.block(&block.block)?;
        self.frame.targets.pop();
        let value = Box::new(self.coerce(value, ty)?);
        Ok(self.typed(Kind::Labelled(label, value), ty, name.name.span()))
    }

    pub(super) fn branch(&mut self, branch: &syn::ExprIf) -> Result<Typed> {
        let (condition, then) = self.scoped(|this| {
            Ok((this.check_plain(&branch.cond, Head::Bool)?, this.block(&branch.then_branch)?))
        })?;
        let otherwise = match &branch.else_branch {
            Some((_, otherwise)) => Some(Box::new(self.check(otherwise, then.ty)?)),
            None => None,
        };
        let kind =
            Kind::If { condition: Box::new(condition), then: Box::new(then.expr), otherwise };
        Ok(self.typed(kind, then.ty, branch.if_token.span))
    }

    /// The `let` of `if let` and `while let`. Its variables go into the caller's scope.
    pub(super) fn let_test(&mut self, test: &syn::ExprLet) -> Result<Typed> {
        let value = self.expr(&test.expr)?;
        let pattern = self.pattern(&test.pat, value.ty)?;
        Ok(self.plain(
            Kind::Matches(Box::new(value.expr), pattern),
            Head::Bool,
            test.let_token.span,
        ))
    }

    pub(super) fn choice(&mut self, choice: &syn::ExprMatch) -> Result<Typed> {
        let (subject, ty) = (self.expr(&choice.expr)?, self.types.unknown());
        let arms = choice.arms.iter().map(|arm| {
            self.scoped(|this| {
                let (pattern, guard) = match &arm.pat {
                    syn::Pat::Guard(guarded) => (&*guarded.pat, Some(&guarded.guard)),
                    pattern => (pattern, None),
                };
                let (pattern, guard) = this.guarded(pattern, guard.map(|it| &**it), subject.ty)?;
                Ok(Arm { pattern, guard, value: this.check(&arm.body, ty)? })
            })
        });
        let arms = arms.collect::<Result<_>>()?;
        Ok(self.typed(Kind::Match(Box::new(subject.expr), arms), ty, choice.match_token.span))
    }

    pub(super) fn for_loop(&mut self, each: &syn::ExprForLoop) -> Result<Typed> {
        let mut items = self.expr(&each.expr)?;
        if let (map, 1) = self.types.peeled(items.ty)
            && self.types.head(map) == Head::Map
        {
            items = self.chained(items, &["iter_mut"], each.for_token.span)?;
        }
        let (item, unit) =
            (self.types.item(items.ty, self.span_of(&items.expr))?, self.types.unit());
        self.any_loop(&each.label, &each.body, unit, each.for_token.span, |this| {
            let first = this.frame.locals.len();
            let pattern = this.pattern(&each.pat, item)?;
            let shown = this.frame.variables((first..this.frame.locals.len()).map(Slot));
            Ok((Header::For(pattern, items.expr), shown))
        })
    }

    pub(super) fn while_loop(&mut self, repeat: &syn::ExprWhile) -> Result<Typed> {
        let unit = self.types.unit();
        self.any_loop(&repeat.label, &repeat.body, unit, repeat.while_token.span, |this| {
            let (first_effect, first_local) = (this.frame.effects.len(), this.frame.locals.len());
            let condition = this.check_plain(&repeat.cond, Head::Bool)?;
            // Its variables are the mutable ones that the condition reads, and those it binds.
            let frame = &this.frame;
            let varies = |&slot: &Slot| match frame.locals[slot.0].access {
                Access::Mutable => frame.effects[first_effect..].contains(&Effect::Read(slot)),
                Access::Immutable => slot.0 >= first_local && !frame.locals[slot.0].name.is_empty(),
                Access::Captured => false,
            };
            let shown = frame.variables((0..frame.locals.len()).map(Slot).filter(varies));
            Ok((Header::While(condition), shown))
        })
    }

    pub(super) fn forever(&mut self, repeat: &syn::ExprLoop) -> Result<Typed> {
        let ty = self.types.unknown();
        let header = |_: &mut Self| Ok((Header::Forever, Vec::new()));
        self.any_loop(&repeat.label, &repeat.body, ty, repeat.loop_token.span, header)
    }

    fn any_loop(
        &mut self,
        name: &Option<syn::Label>,
        body: &syn::Block,
        ty: TypeId,
        span: Span,
        header: impl FnOnce(&mut Self) -> Result<(Header, Vec<Variable>)>,
    ) -> Result<Typed> {
        let (label, outer_slots) = (self.open_target(name, true, ty), self.frame.locals.len());
        let ((header, shown), body) =
            self.scoped(|this| Ok((header(this)?, this.block(body)?.expr)))?;
        let has_exit = self.frame.targets.pop().is_some_and(|target| target.has_exit);
        let repeat = Loop { label, header, has_exit, outer_slots, shown, body };
        Ok(self.typed(Kind::Loop(Box::new(repeat)), ty, span))
    }

    fn open_target(&mut self, label: &Option<syn::Label>, is_loop: bool, ty: TypeId) -> Label {
        let name = label.as_ref().map(|label| label.name.ident.clone());
        self.frame.targets.push(Target { name, is_loop, has_exit: false, ty });
        Label(self.frame.targets.len() - 1)
    }

    /// Notes a way out of the targets from `outermost` inwards.
    fn exit(&mut self, outermost: usize) {
        self.frame.targets[outermost..].iter_mut().for_each(|target| target.has_exit = true);
    }

    fn target(&self, name: &Option<syn::Lifetime>, span: Span) -> Result<Label> {
        let found = self.frame.targets.iter().rposition(|target| match name {
            Some(name) => target.name.as_ref() == Some(&name.ident),
            None => target.is_loop,
        });
        found.map(Label).ok_or_else(|| Fault::new(span, "there is no such loop").or_invalid_rust())
    }

    pub(super) fn break_to(&mut self, leave: &syn::ExprBreak) -> Result<Typed> {
        let span = leave.break_token.span;
        let label = self.target(&leave.label, span)?;
        self.exit(label.0);
        let value = self.optional(&leave.expr, self.frame.targets[label.0].ty)?;
        Ok(self.plain(Kind::Break(label, value), Head::Unknown, span))
    }

    pub(super) fn continue_to(&mut self, next: &syn::ExprContinue) -> Result<Typed> {
        let span = next.continue_token.span;
        let label = self.target(&next.label, span)?;
        if !self.frame.targets[label.0].is_loop {
            return Err(Fault::new(span, "only a loop can be continued").or_invalid_rust());
        }
        self.exit(label.0 + 1);
        Ok(self.plain(Kind::Continue(label), Head::Unknown, span))
    }

    /// `value?`, which is `match value { Some(item) => item, None => return None }`.
    pub(super) fn propagate(&mut self, attempt: &syn::ExprTry) -> Result<Typed> {
        let (span, subject) = (attempt.question_token.span, self.expr(&attempt.expr)?);
        let ty = self.types.split(subject.ty, Head::Option, 1, span)?[0];
        self.types.split(self.frame.result, Head::Option, 1, span)?;
        self.exit(0);
        let (item, none) = (self.temporary(ty), Box::new(self.node(Kind::Option(None), span)));
        let arms = [
            (Pattern::Option(Some(Box::new(Pattern::Bind(item)))), Kind::Local(item)),
            (Pattern::Wild, Kind::Return(Some(none))),
        ];
        let arms =
            arms.map(|(pattern, kind)| Arm { pattern, guard: None, value: self.node(kind, span) });
        Ok(self.typed(Kind::Match(Box::new(subject.expr), arms.into()), ty, span))
    }

    pub(super) fn return_from(&mut self, leave: &syn::ExprReturn) -> Result<Typed> {
        let value = self.optional(&leave.expr, self.frame.result)?;
        self.exit(0);
        Ok(self.plain(Kind::Return(value), Head::Unknown, leave.return_token.span))
    }
}
