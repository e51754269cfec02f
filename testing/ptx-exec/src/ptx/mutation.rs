//! Replaces marked lines of a module, to show that a test notices a weakened instruction.

#[derive(Clone, Debug)]
pub(crate) struct Mutation {
    marker: String,
    replacement: String,
}

impl Mutation {
    /// The first line is the marker, and the second, which may be empty, the replacement.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.lines().map(str::trim);
        let marker = lines.next().unwrap_or("").trim_start_matches("//").trim();
        if marker.is_empty() {
            return Err("the first line must be a marker".into());
        }
        Ok(Self { marker: marker.into(), replacement: lines.next().unwrap_or("").into() })
    }

    /// Line numbers stay as they were.
    pub(crate) fn apply(&self, module: &str) -> String {
        let mut mutated = String::with_capacity(module.len());
        for line in module.lines() {
            match line.split_once("//") {
                Some((code, comment)) if comment.trim() == self.marker => {
                    mutated += &format!("{} // mutated {}", self.replace(code), self.marker);
                }
                _ => mutated += line,
            }
            mutated.push('\n');
        }
        mutated
    }

    fn replace(&self, code: &str) -> String {
        if self.replacement.is_empty() {
            return String::new();
        }
        let code = code.trim().trim_end_matches(';');
        let (guard, code) = if code.starts_with('@') { first_word(code) } else { ("", code) };
        let (_opcode, operands) = first_word(code);
        let mut text = self.replacement.replace("$OPERANDS", operands);
        for (index, operand) in split_operands(operands).enumerate() {
            text = text.replace(&format!("${index}"), operand);
        }
        let guard = if text.starts_with('@') { "" } else { guard };
        format!("{guard} {};", text.trim_end_matches(';'))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// A vector in braces is one operand.
fn split_operands(operands: &str) -> impl Iterator<Item = &str> {
    let mut in_vector = false;
    let separates = move |c| {
        in_vector = c == '{' || in_vector && c != '}';
        c == ',' && !in_vector
    };
    operands.split(separates).map(str::trim)
}
