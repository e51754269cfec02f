//! Compiles collectives in a build script. Users depend on the `ringsmith` crate.
//!
//! With `build_script` in its attribute, the macro does not evaluate a function. rustc compiles it
//! into the build script, which runs it here and writes its plans where the macro includes them.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use ringsmith_compiler::internal::{Choices, Script, Site};
use ringsmith_compiler::{DslAlgorithm, Error, ErrorKind, Plan};

/// Runs each function, verifies every variant that its attribute lists, and embeds the plans.
///
/// Call it once, from `build.rs`, with all the functions whose attribute says `build_script`. The
/// manual's `language.md` shows how. Warnings are given to cargo.
///
/// # Errors
///
/// - Those of `Variant::compile` and of an export, with the faulty line and the variant.
/// - `InvalidUsage` outside a build script, or if an attribute does not say `build_script`.
/// - `System` if `OUT_DIR` cannot be written.
pub fn embed(algorithms: &[DslAlgorithm]) -> Result<(), Error> {
    let misuse = |message: String| Error::new(ErrorKind::InvalidUsage, message);
    let Some(folder) = env::var_os("OUT_DIR").map(PathBuf::from) else {
        return Err(misuse("`embed` is for a build script, and `OUT_DIR` is not set".into()));
    };
    let mut files = HashMap::new();
    for &algorithm in algorithms {
        let name = algorithm.name();
        let Some(script) = algorithm.script() else {
            return Err(misuse(format!("add `build_script` to the attribute of `{name}`")));
        };
        if files.insert(script.file, source(&build(algorithm, script)?)).is_some() {
            let position = script.position;
            return Err(misuse(format!(
                "{position}: `{name}` is listed twice, or another function has the same name and \
                 text: rename one"
            )));
        }
    }
    write(&folder, &files).map_err(|cause| {
        let message = format!("cannot write the plans to {}", folder.display());
        Error::new(ErrorKind::System, message).with_source(cause)
    })
}

/// By listed size and then placement, with root 0.
fn build(algorithm: DslAlgorithm, script: &Script) -> Result<Vec<Plan>, Error> {
    let (mut plans, mut has_warned) = (Vec::new(), false);
    for &ranks in script.ranks {
        for choices in algorithm.declaration().placement.listed(ranks, script.any_root) {
            let variant = describe(algorithm, ranks, &choices);
            let is_kept = choices.root.is_none();
            let plan = algorithm.with(ranks).choose(choices).compile().and_then(|plan| {
                for &target in script.exports {
                    plan.export(target).fixed_root().text()?;
                }
                Ok(plan)
            });
            let plan =
                plan.map_err(|error| Error::new(error.kind(), report(&error, script, &variant)))?;
            for warning in plan.warnings().iter().filter(|_| !has_warned) {
                for line in report(warning.details(), script, &variant).lines() {
                    // A warning that nobody reads is no reason to fail.
                    let _ = writeln!(io::stdout(), "cargo::warning={line}");
                }
            }
            has_warned |= !plan.warnings().is_empty();
            plans.extend(is_kept.then_some(plan));
        }
    }
    Ok(plans)
}

fn describe(algorithm: DslAlgorithm, ranks: usize, choices: &Choices) -> String {
    let root = choices.root.map_or(String::new(), |root| format!(", root {root}"));
    let placement = if choices.in_place == Some(true) { "in place" } else { "out of place" };
    format!("in `{}` with `ranks = {ranks}`{root}, {placement}", algorithm.name())
}

/// The function takes the blame if no line does.
fn report(error: &Error, script: &Script, variant: &str) -> String {
    match error.site() {
        Site::Caller(_) => format!("{error}\n{variant}"),
        _ => format!("{}: {error}\n{variant}", script.position),
    }
}

/// An expression for the plans, in a scope that has `Embedded`.
fn source(plans: &[Plan]) -> String {
    let embedded = plans.iter().map(|plan| {
        format!("Embedded::new({}, {}, {:?}),\n", plan.ranks(), plan.in_place(), plan.to_json())
    });
    let (count, embedded) = (plans.len(), String::from_iter(embedded));
    format!("{{ static PLANS: [Embedded; {count}] = [\n{embedded}]; &PLANS }}\n")
}

fn write(out_dir: &Path, files: &HashMap<&str, String>) -> io::Result<()> {
    // A function that is no longer listed must not keep the plans of an earlier build.
    let folder = out_dir.join(Script::FOLDER);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    files.iter().try_for_each(|(file, text)| fs::write(folder.join(file), text))
}
