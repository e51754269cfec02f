//! XML as a tree that tests can look at and change.

use std::fmt;

use quick_xml::Reader;
use quick_xml::events::Event;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Element {
    pub(crate) name: String,
    pub(crate) attributes: Vec<(String, String)>,
    pub(crate) children: Vec<Element>,
}

impl Element {
    /// Keeps only the elements of MSCCL's format.
    pub(crate) fn parse(text: &str) -> Self {
        let (mut reader, mut open) = (Reader::from_str(text), vec![Self::default()]);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader.read_event().unwrap() {
                Event::Start(tag) => {
                    let pairs = tag.attributes().map(Result::unwrap);
                    let attributes = pairs.map(|a| (a.key.into_inner().into(), a.value.into()));
                    let (name, attributes) = (tag.name().into_inner().into(), attributes.collect());
                    open.push(Self { name, attributes, children: Vec::new() });
                }
                Event::End(_) => {
                    let closed =
                        open.pop().filter(|e| ["algo", "gpu", "tb", "step"].contains(&&*e.name));
                    open.last_mut().unwrap().children.extend(closed);
                }
                Event::Eof => return open.remove(0).children.remove(0),
                _ => {}
            }
        }
    }

    /// Empty if there is no such attribute.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.attributes.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn number(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or_else(|_| panic!("no `{name}` in `{}`", self.name))
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.attributes.iter_mut().find(|(key, _)| key == name).unwrap().1 = value.to_string();
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().flat_map(|gpu| &gpu.children)
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &Self> {
        self.blocks().flat_map(|block| &block.children)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        self.attributes.iter().try_for_each(|(key, value)| write!(f, " {key}=\"{value}\""))?;
        writeln!(f, ">")?;
        self.children.iter().try_for_each(|child| child.fmt(f))?;
        writeln!(f, "</{}>", self.name)
    }
}
