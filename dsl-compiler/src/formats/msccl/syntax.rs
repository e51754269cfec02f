//! Where the loaders' hand-written tokenizer parts from XML.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::dialect::Dialect;
use super::document::{BUFFERS, letter};
use super::objection::{Objections, Severity};
use super::read::{ELEMENTS, GPU_ATTRIBUTES, STEP_ATTRIBUTES, TB_ATTRIBUTES};
use crate::Protocol;
use crate::text::{Text, quoted};

/// Each space in a tag takes one.
const ATTRIBUTE_SLOTS: usize = 16;
const MAX_TOKEN_BYTES: usize = 255;

struct Check<'a> {
    text: Text<'a>,
    dialect: Dialect,
    objections: &'a mut Objections,
}

/// The text must have been read as a document.
pub(super) fn check(text: Text<'_>, dialect: Dialect, objections: &mut Objections) {
    let mut check = Check { text, dialect, objections };
    if text.body_start() > 0 {
        check.cannot_parse("a byte-order mark", 0);
    }
    let mut reader = Reader::from_str(text.body());
    reader.config_mut().allow_dangling_amp = true;
    let mut in_step = false;
    loop {
        let at = text.body_start() + reader.buffer_position() as usize;
        match reader.read_event() {
            Ok(Event::Start(_) | Event::Empty(_)) if in_step => {
                check.cannot_parse("an element inside a `step`", at);
            }
            Ok(Event::Start(tag)) => {
                in_step = tag.name().into_inner() == "step";
                check.tag(&tag, at);
            }
            Ok(Event::Empty(tag)) => check.tag(&tag, at),
            Ok(Event::End(tag)) => {
                in_step = false;
                if text.body_start() + reader.buffer_position() as usize != at + tag.len() + 3 {
                    check.cannot_parse("a space in a closing tag", at);
                }
            }
            Ok(Event::Text(between)) => match between.char_indices().find(|(_, c)| !is_blank(*c)) {
                Some((tab, '\t')) => check.cannot_parse("a tab", at + tab),
                Some((other, _)) => check.cannot_parse("text between tags", at + other),
                None => {}
            },
            Ok(Event::Comment(comment)) => {
                // Its first word is read as the name of an element.
                let word = comment.split([' ', '>', '/', '\n', '\r']).next().unwrap_or("");
                if word.contains('=') || "!--".len() + word.len() >= MAX_TOKEN_BYTES {
                    check.cannot_parse("this comment without a space after `<!--`", at);
                }
            }
            Ok(Event::Decl(_) | Event::PI(_) | Event::DocType(_)) => {
                check.cannot_parse("a declaration", at);
            }
            Ok(Event::CData(_) | Event::GeneralRef(_)) => {
                check.cannot_parse("text between tags", at);
            }
            Ok(Event::Eof) | Err(_) => return,
        }
    }
}

fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\n' | '\r')
}

fn required_attributes(element: &str, dialect: Dialect) -> &'static [&'static str] {
    match (element, dialect) {
        // The reader insists on the others.
        ("algo", Dialect::Msccl) => &["name", "nchannels", "ngpus", "coll", "inplace"],
        ("algo", _) => {
            &["nchannels", "ngpus", "coll", "inplace", "outofplace", "minBytes", "maxBytes"]
        }
        ("gpu", _) => &GPU_ATTRIBUTES,
        ("tb", _) => &TB_ATTRIBUTES,
        ("step", _) => &STEP_ATTRIBUTES,
        _ => &[],
    }
}

impl Check<'_> {
    fn cannot_parse(&mut self, what: &'static str, at: usize) {
        let dialect = self.dialect;
        let message = || format!("{dialect} cannot parse {what}");
        self.objections.add(Severity::Refused, what, Text::site(at), message);
    }

    fn tag(&mut self, tag: &BytesStart<'_>, at: usize) {
        let (dialect, element) = (self.dialect, tag.name().into_inner());
        if ELEMENTS.contains(&tag.local_name().into_inner()) && !ELEMENTS.contains(&element) {
            self.cannot_parse("a namespace prefix", at);
        }
        let mut missing = required_attributes(element, dialect).to_vec();
        let (mut slots, mut end) = (0, element.len());
        for attribute in tag.attributes().with_checks(false).flatten() {
            let (key, value) = (attribute.key.into_inner(), &*attribute.value);
            let start = self.text.offset_of(key) - self.text.offset_of(tag);
            let value_start = self.text.offset_of(value) - self.text.offset_of(tag);
            let key_at = at + 1 + start;
            let gap = &tag[end..start];
            self.gap(gap, at + 1 + end);
            if gap.is_empty() {
                self.cannot_parse("attributes with no space between them", key_at);
            }
            match &tag[start + key.len()..value_start] {
                "=\"" => {}
                "='" => self.cannot_parse("single quotes", key_at),
                _ => self.cannot_parse("spaces around `=`", key_at),
            }
            slots += gap.len();
            if slots > ATTRIBUTE_SLOTS && is_read(element, key, dialect) {
                let message = || {
                    format!(
                        "{dialect} drops `{key}`: it keeps {ATTRIBUTE_SLOTS} attributes, \
                         and counts each extra space as one"
                    )
                };
                self.objections.add(Severity::Refused, "slots", Text::site(key_at), message);
            }
            self.value(element, key, value, key_at);
            missing.retain(|name| *name != key);
            end = value_start + value.len() + 1;
        }
        self.gap(&tag[end..], at + 1 + end);
        for name in missing {
            let message = || format!("{dialect} needs the attribute `{name}` on every `{element}`");
            self.objections.add(Severity::Refused, name, Text::site(at), message);
        }
    }

    fn gap(&mut self, gap: &str, at: usize) {
        if gap.contains('\t') {
            self.cannot_parse("a tab", at);
        } else if gap.contains(['\n', '\r']) {
            self.cannot_parse("a tag that spans lines", at);
        }
    }

    fn value(&mut self, element: &str, key: &str, value: &str, at: usize) {
        let dialect = self.dialect;
        let digits = value.trim().trim_start_matches(['-', '+']);
        let (severity, rule) = match key {
            _ if value.len() > MAX_TOKEN_BYTES => (Severity::Misread, "overruns a buffer on"),
            _ if !is_read(element, key, dialect) => return,
            "srcbuf" | "dstbuf" if !BUFFERS.map(letter).contains(&value) => {
                (Severity::Refused, "does not know")
            }
            "proto" if !Protocol::ALL.iter().any(|protocol| protocol.name() == value) => {
                (Severity::Refused, "does not know")
            }
            "coll" | "type" if value != value.trim() => (Severity::Refused, "does not know"),
            _ if digits.starts_with('0')
                && digits.parse::<u64>().is_ok_and(|number| number > 7) =>
            {
                (Severity::Misread, "reads an octal number in")
            }
            _ => return,
        };
        let message = || format!("{dialect} {rule} {key}={}", quoted(value));
        self.objections.add(severity, rule, Text::site(at), message);
    }
}

fn is_read(element: &str, key: &str, dialect: Dialect) -> bool {
    let everywhere = ["proto", "nchunksperloop", "minBytes", "maxBytes"];
    required_attributes(element, dialect).contains(&key)
        || (element == "algo" && everywhere.contains(&key))
}
