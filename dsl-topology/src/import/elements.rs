//! The elements of NCCL's topology XML, as a list in the file's order.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Text, quoted};

const MAX_DEPTH: usize = 32;
const MAX_ATTRIBUTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    System,
    Cpu,
    Pci,
    Gpu,
    NvLink,
    Xgmi,
    C2c,
    Nic,
    Net,
}

impl Kind {
    /// Nothing if the format has no such element in such a parent.
    fn of(name: &str, parent: Self) -> Option<Self> {
        match (name, parent) {
            ("cpu", Self::System) => Some(Self::Cpu),
            ("pci", Self::Cpu | Self::Pci) => Some(Self::Pci),
            ("gpu", Self::Pci) => Some(Self::Gpu),
            ("nvlink", Self::Gpu) => Some(Self::NvLink),
            ("xgmi", Self::Gpu) => Some(Self::Xgmi),
            ("c2c", Self::Gpu) => Some(Self::C2c),
            ("nic", Self::Cpu | Self::Pci) => Some(Self::Nic),
            ("net", Self::Nic) => Some(Self::Net),
            _ => None,
        }
    }
}

pub(super) struct Element {
    pub(super) kind: Kind,
    pub(super) offset: usize,
    /// Indices in the list. The `system` is first, and is its own parent.
    pub(super) parent: usize,
    pub(super) children: Vec<usize>,
    attributes: Vec<(String, String)>,
}

impl Element {
    /// An empty value counts as none.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(key, _)| key == name)?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, text: Text<'_>, name: &str) -> Result<Option<u32>, Error> {
        let refuse = |value| {
            let reason = format!("`{name}` must be a whole number from 0, not {}", quoted(value));
            text.malformed(self.offset, reason)
        };
        self.get(name).map(|value| value.parse().map_err(|_| refuse(value))).transpose()
    }
}

/// Reads `xml`, which is a part of `text`, to the end of its `system`. Unknown elements are skipped
/// with all that they hold.
pub(super) fn read(text: Text<'_>, xml: &str) -> Result<Vec<Element>, Error> {
    let refuse = |at, reason: &str| text.malformed(at, format!("not an NCCL topology: {reason}"));
    let mut reader = Reader::from_str(xml);
    reader.config_mut().allow_dangling_amp = true;
    let mut elements: Vec<Element> = Vec::new();
    // `None` stands for an element that is skipped.
    let mut open: Vec<Option<usize>> = Vec::new();
    loop {
        let offset = text.offset_of(xml) + reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|error| {
            let printable = |c: char| if c.is_control() { ' ' } else { c };
            refuse(offset, &String::from_iter(error.to_string().chars().take(200).map(printable)))
        })?;
        if let Event::Start(tag) | Event::Empty(tag) = &event {
            let name = tag.local_name().into_inner();
            let place = match open.last() {
                None if name == "system" => Some((Kind::System, 0)),
                None => return Err(refuse(offset, "its outermost element is not `system`")),
                Some(None) => None,
                Some(&Some(parent)) => Kind::of(name, elements[parent].kind).zip(Some(parent)),
            };
            let index = elements.len();
            if let Some((kind, parent)) = place {
                let attributes = attributes(tag).map_err(|reason| refuse(offset, &reason))?;
                elements.get_mut(parent).into_iter().for_each(|it| it.children.push(index));
                elements.push(Element { kind, offset, parent, children: Vec::new(), attributes });
            }
            open.push(place.map(|_| index));
            if open.len() > MAX_DEPTH {
                return Err(refuse(offset, &format!("elements nest more than {MAX_DEPTH} deep")));
            }
        }
        if matches!(event, Event::End(_) | Event::Empty(_)) {
            open.pop();
            if open.is_empty() {
                return Ok(elements);
            }
        } else if matches!(event, Event::Eof) {
            return Err(refuse(text.end(), "the file is cut short"));
        }
    }
}

fn attributes(tag: &BytesStart<'_>) -> Result<Vec<(String, String)>, String> {
    let mut attributes = Vec::new();
    for attribute in tag.attributes() {
        let attribute = attribute.map_err(|_| "an attribute is malformed, or given twice")?;
        if attributes.len() == MAX_ATTRIBUTES {
            return Err(format!("an element has more than {MAX_ATTRIBUTES} attributes"));
        }
        attributes.push((attribute.key.into_inner().to_owned(), attribute.value.into_owned()));
    }
    Ok(attributes)
}
