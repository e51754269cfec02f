//! Runs a [`Tree`] against a recorder.
//!
//! An operation's site is just its number, and nothing is kept for it. Evaluation is
//! deterministic, so when the compiler blames a site, a second run stops there and looks around.
//!
//! This runs unoptimised inside the macro, so the common paths avoid layers of small functions.

mod budget;
mod chunk;
mod compare;
mod consume;
mod control;
mod endless;
mod expr;
mod iter;
mod lend;
mod list;
mod method;
mod place;
mod print;
mod sort;
mod sorted;
mod value;
mod watch;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Known, Recorder, Setup, Site};

use self::budget::Budget;
pub(crate) use self::budget::on_large_stack;
use self::value::Value;
use crate::fault::ANY_RUST;
use crate::int::IntType;
use crate::tree::{Body, BodyId, Form, Label, SpanId, Tree, Variable};

pub(crate) enum Failure {
    /// The function panicked, passed a limit, or did what cannot be evaluated.
    Evaluation(Problem),
    /// The recorder, a pass or the verifier refused.
    Compiler(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Compiler(error)
    }
}

pub(crate) struct Problem {
    pub(crate) message: String,
    pub(crate) hint: Option<&'static str>,
    pub(crate) position: Position,
}

/// A moment in an evaluation.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) span: SpanId,
    /// `name = value` for the enclosing loops and calls, outermost first.
    pub(crate) variables: Vec<String>,
}

/// The value of an expression in the attribute. A constant one has no `known`.
pub(crate) fn formula(tree: &Tree, body: BodyId, known: Option<Known<'_>>) -> Result<u64, Failure> {
    let variables = known.map_or(Vec::new(), |Known { ranks, ranks_per_node, arguments }| {
        let sizes = [ranks, ranks_per_node].map(Value::size);
        sizes.into_iter().chain(extra_arguments(tree, arguments)).collect()
    });
    let mut machine = Machine::new(tree, None);
    let value = machine.run(body, variables).and_then(|value| match value {
        Value::Bool(flag) => Ok(flag.into()),
        number => machine.integer(&number, tree.bodies[body.0].value.span),
    });
    finish(value).map(|value| value.unwrap_or_default() as u64)
}

/// The operations of one variant. What it prints goes to `printed`, even if it then fails.
pub(crate) fn record(
    tree: &Tree,
    setup: &Setup,
    printed: &mut String,
) -> Result<Recorder, Failure> {
    let mut machine = Machine::new(tree, Some(setup));
    let outcome = machine.run(tree.main, main_arguments(tree, setup));
    *printed = std::mem::take(&mut machine.printed);
    finish(outcome)?;
    Ok(machine.recorder.unwrap_or_else(|| Recorder::new(setup.clone())))
}

/// Where the variant was at each of `sites`.
pub(crate) fn locate(tree: &Tree, setup: &Setup, sites: &[Site]) -> Vec<Option<Position>> {
    let mut machine = Machine::new(tree, Some(setup));
    machine.watched = sites.iter().map(|&site| (site, None)).collect();
    machine.is_watching = sites.iter().any(|site| matches!(site, Site::Evaluated(_)));
    if machine.is_watching {
        // It ends as it did the first time, which has been reported.
        let _ = machine.run(tree.main, main_arguments(tree, setup));
    }
    machine.watched.into_iter().map(|(_, position)| position).collect()
}

fn main_arguments(tree: &Tree, setup: &Setup) -> Vec<Value> {
    std::iter::once(Value::Program).chain(extra_arguments(tree, &setup.arguments)).collect()
}

fn extra_arguments(tree: &Tree, arguments: &[usize]) -> impl Iterator<Item = Value> {
    arguments.iter().zip(&tree.is_bool).map(|(&value, is_bool)| match is_bool {
        true => Value::Bool(value != 0),
        false => Value::size(value),
    })
}

fn finish<T>(outcome: Flow<T>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(Exit::Fail(failure)) => Err(*failure),
        outcome => Ok(outcome.ok()),
    }
}

type Flow<T = Value> = Result<T, Exit>;

/// Why an expression has no value. That of a `break` or `return` is in `Machine::carried`.
enum Exit {
    Break(Label),
    Continue(Label),
    Return,
    Fail(Box<Failure>),
}

/// A loop or call under way.
struct Activation<'t> {
    span: SpanId,
    shown: &'t [Variable],
    frame: usize,
    /// Always 0 for a call.
    turns: u64,
}

struct Machine<'t> {
    bodies: &'t [Body],
    int_types: &'t [IntType],
    forms: &'t [Form],
    /// `None` while evaluating the attribute, as is `recorder`.
    setup: Option<&'t Setup>,
    recorder: Option<Recorder>,
    /// The calls of the recorder so far.
    sites: u32,
    /// The variables of all calls under way.
    stack: Vec<Value>,
    /// Where in `stack` those of the innermost call begin.
    frame: usize,
    activations: Vec<Activation<'t>>,
    carried: Value,
    budget: Budget,
    /// The method under way, if `std` leaves open which of its closures' calls happen, or when.
    unordered_by: Option<&'static str>,
    /// The value of `cells` when it began. Younger cells are its closures' own.
    unordered_since: u64,
    /// How many variables have been shared or borrowed.
    cells: u64,
    /// The age of the oldest cell that has been changed lately. Any other effect makes it 0.
    oldest_change: u64,
    /// How often a variable has been changed from outside its own frame.
    remote_changes: u64,
    printed: String,
    is_watching: bool,
    watched: Vec<(Site, Option<Position>)>,
}

impl<'t> Machine<'t> {
    fn new(tree: &'t Tree, setup: Option<&'t Setup>) -> Self {
        Self {
            bodies: &tree.bodies,
            int_types: &tree.int_types,
            forms: &tree.forms,
            setup,
            recorder: setup.cloned().map(Recorder::new),
            sites: 0,
            stack: Vec::new(),
            frame: 0,
            activations: Vec::new(),
            carried: Value::Unit,
            budget: Budget::new(setup.map(|setup| setup.shape)),
            unordered_by: None,
            unordered_since: 0,
            cells: 0,
            oldest_change: u64::MAX,
            remote_changes: 0,
            printed: String::new(),
            is_watching: false,
            watched: Vec::new(),
        }
    }

    fn run(&mut self, body: BodyId, mut arguments: Vec<Value>) -> Flow {
        self.enter(body, &[], &mut arguments, self.bodies[body.0].value.span)
    }

    /// Runs `work` as a loop or call, for errors and the budget to point at.
    fn activate<T>(
        &mut self,
        span: SpanId,
        shown: &'t [Variable],
        work: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        self.activations.push(Activation { span, shown, frame: self.frame, turns: 0 });
        let result = work(self);
        self.activations.pop();
        result
    }

    fn position(&self, span: SpanId, activations: &[Activation<'_>]) -> Position {
        const MOST_VARIABLES: usize = 8;
        let mut variables = Vec::new();
        let mut names = Vec::new();
        for activation in activations.iter().rev() {
            for Variable { name, slot } in activation.shown.iter().rev() {
                let value = self.stack[activation.frame + slot.0].current();
                // In a recursion, the innermost call is the one that matters.
                if value.is_plain()
                    && !name.starts_with('_')
                    && !names.contains(&name)
                    && names.len() < MOST_VARIABLES
                {
                    names.push(name);
                    variables.insert(0, format!("{name} = {value}"));
                }
            }
        }
        Position { span, variables }
    }

    fn fail(&self, span: SpanId, message: impl Into<String>) -> Exit {
        failure(message.into(), None, self.position(span, &self.activations))
    }

    /// For what rustc could run, and we cannot.
    fn refuse(&self, span: SpanId, message: impl Into<String>) -> Exit {
        failure(message.into(), Some(ANY_RUST), self.position(span, &self.activations))
    }

    /// For a type error that inference lets through, or valid Rust that it has misread.
    fn mistyped(&self, span: SpanId, expected: &str) -> Exit {
        self.refuse(span, format!("expected {expected} here"))
    }

    fn integer(&self, value: &Value, span: SpanId) -> Flow<i128> {
        match value {
            Value::Int(value) => Ok(*value),
            _ => Err(self.mistyped(span, "an integer")),
        }
    }

    fn size(&self, value: &Value, span: SpanId) -> Flow<usize> {
        match value {
            Value::Int(value) => Ok(*value as usize),
            _ => Err(self.mistyped(span, "a `usize`")),
        }
    }

    fn truth(&self, value: &Value, span: SpanId) -> Flow<bool> {
        match value {
            Value::Bool(value) => Ok(*value),
            _ => Err(self.mistyped(span, "a `bool`")),
        }
    }

    fn optional(&self, value: Value, span: SpanId) -> Flow<Option<Value>> {
        match value {
            Value::Option(item) => Ok(item.map(std::rc::Rc::unwrap_or_clone)),
            _ => Err(self.mistyped(span, "an `Option`")),
        }
    }
}

fn failure(message: String, hint: Option<&'static str>, position: Position) -> Exit {
    Exit::Fail(Box::new(Failure::Evaluation(Problem { message, hint, position })))
}
