//! No edit of a collective's tokens may crash the evaluator or miscompile the function.
//!
//! `RINGSMITH_MUTANTS=100000` runs more than the usual few.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use ringsmith_syntax::{Request, SourceError, compile_source};

const SEEDS: [&str; 5] = [
    include_str!("mutation/hierarchical.rs"),
    include_str!("mutation/module.rs"),
    include_str!("mutation/custom.rs"),
    include_str!("mutation/lists.rs"),
    include_str!("mutation/types.rs"),
];

/// Besides the seeds' own tokens.
const STRANGERS: &str = r#"
    0 1 2 63 64 256 4097 1048576 4294967296 18446744073709551615 1u8 -1 1.5 'a' "" b"a" 'label
    usize::MAX i128::MIN u128 self Self crate _ r#fn loop{} break continue return move mut ref dyn
    & &mut * ? ! .. ..= << >> += -= @ # $ () [] {} ::<> || None Some(0) panic!("{0}")"#;

/// Words, literals, operators and single brackets.
fn flatten(tokens: TokenStream, flat: &mut Vec<String>) {
    let mut is_joined = false;
    for token in tokens {
        match (&token, flat.last_mut().filter(|_| is_joined)) {
            (TokenTree::Group(group), _) => {
                let [open, close] = match group.delimiter() {
                    Delimiter::Brace => ["{", "}"],
                    Delimiter::Bracket => ["[", "]"],
                    Delimiter::Parenthesis | Delimiter::None => ["(", ")"],
                };
                flat.push(open.into());
                flatten(group.stream(), flat);
                flat.push(close.into());
            }
            (_, Some(last)) => *last += &token.to_string(),
            (_, None) => flat.push(token.to_string()),
        }
        is_joined = matches!(token, TokenTree::Punct(punct) if punct.spacing() == Spacing::Joint);
    }
}

/// The token at `start`, or the whole group that it opens. Empty at a closing bracket.
fn tree_at(tokens: &[String], start: usize) -> std::ops::Range<usize> {
    let mut depth = 0;
    let last = tokens[start..].iter().position(|token| {
        depth += i32::from("([{".contains(&**token)) - i32::from(")]}".contains(&**token));
        depth <= 0
    });
    start..if depth < 0 { start } else { start + last.map_or(0, |last| last + 1) }
}

/// Tokens of one class can often stand for each other, which gets a mutant past the parser.
fn class(tokens: &[String], at: usize) -> (bool, bool, Option<&str>) {
    let is_word = tokens[at].starts_with(|first: char| first.is_alphanumeric());
    let follows_a_dot = at > 0 && tokens[at - 1] == ".";
    (is_word, follows_a_dot, Some(&*tokens[at]).filter(|token| "([{.,;".contains(token)))
}

fn mutate(tokens: &mut Vec<String>, donor: &[String], random: &mut fastrand::Rng) {
    let start = random.usize(..tokens.len());
    let target = tree_at(tokens, start);
    let donated = |at| donor[tree_at(donor, at)].to_vec();
    let stranger = random.choice(Vec::from_iter(STRANGERS.split_whitespace())).unwrap().to_owned();
    let replacement = match random.u8(..10) {
        0 => Vec::new(),
        1 => [&tokens[target.clone()]; 2].concat(),
        2 => [vec![stranger], tokens[target.clone()].to_vec()].concat(),
        3 | 4 => vec![stranger],
        5 => donated(random.usize(..donor.len())),
        _ => {
            let alike = (0..donor.len()).filter(|&at| class(donor, at) == class(tokens, start));
            random.choice(Vec::from_iter(alike)).map(donated).unwrap_or_default()
        }
    };
    tokens.splice(target, replacement);
}

#[test]
fn mutants_are_compiled_or_refused() {
    let mutants = std::env::var("RINGSMITH_MUTANTS").map_or(600, |count| count.parse().unwrap());
    let seeds = SEEDS.map(|text| {
        compile_source(text, &Request::default()).unwrap();
        let mut tokens = Vec::new();
        flatten(text.parse().unwrap(), &mut tokens);
        tokens
    });
    let (mut compiled, mut refused_in_a_variant) = (0, 0);
    for seed in 0..mutants {
        let mut random = fastrand::Rng::with_seed(seed);
        let own = random.choice(&seeds).unwrap();
        let mut tokens = own.clone();
        for _ in 0..random.choice([1, 1, 1, 2, 3]).unwrap() {
            let donor = if random.bool() { own } else { random.choice(&seeds).unwrap() };
            mutate(&mut tokens, donor, &mut random);
        }
        let text = tokens.join(" ");
        match compile_source(&text, &Request::default()) {
            Ok(_) => compiled += 1,
            Err(SourceError::Unusable(diagnostics) | SourceError::Faulty { diagnostics, .. }) => {
                // A panic is caught, and it and a miscompilation are owned up to by name.
                let message = &diagnostics[0].message;
                assert!(!message.contains("Ringsmith"), "seed {seed}: {message}\n{text}");
                refused_in_a_variant += u64::from(message.contains("\nwith "));
            }
        }
    }
    println!("of {mutants}: {compiled} compiled, {refused_in_a_variant} refused in a variant");
    assert!(compiled.min(refused_in_a_variant) > mutants / 100, "too few get past the parser");
}
