//! Reads MSCCL XML as a stream.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::error::Site;
use crate::ir::{
    Action, Block, BlockId, Buffer, Channel, Draft, Rank, RankPlan, Slot, Step, StepRef,
};
use crate::shape::Shape;
use crate::{Collective, Error, ErrorKind, Plan};

/// A reason to refuse the file, still without its position.
type Refusal = String;

/// A plan for both placements is verified for both, and returned in place only if that is preferred.
pub fn import(text: &str, prefer_in_place: bool) -> Result<Plan, Error> {
    let text = crate::formats::without_byte_order_mark(text);
    let mut reader = Reader::from_str(text);
    let mut file = File::default();
    let mut open_elements = 0_usize;
    let (draft, also_in_place) = loop {
        let start = reader.buffer_position() as usize;
        let refuse = |reason: Refusal| {
            let before = &text[..text.floor_char_boundary(start)];
            let line = before.matches('\n').count() + 1;
            let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
            let message = format!("not an MSCCL plan: {reason} at line {line} column {column}");
            Error::new(ErrorKind::Format, message)
        };
        match reader.read_event().map_err(|error| refuse(error.to_string()))? {
            Event::Start(tag) => {
                open_elements += 1;
                file.add(&tag).map_err(refuse)?;
            }
            Event::Empty(tag) => file.add(&tag).map_err(refuse)?,
            Event::End(_) => open_elements = open_elements.saturating_sub(1),
            Event::Eof if open_elements > 0 => return Err(refuse("the file is cut short".into())),
            Event::Eof => break file.finish().map_err(refuse)?,
            _ => {}
        }
    };
    if also_in_place {
        let Draft { shape, .. } = draft;
        let shape = Shape::new(shape.collective(), shape.ranks(), shape.chunks(), true)?;
        let in_place = Plan::verify(Draft { shape, ..draft.clone() })?;
        if prefer_in_place {
            return Plan::verify(draft).and(Ok(in_place));
        }
    }
    Plan::verify(draft)
}

#[derive(Default)]
struct File {
    /// Still without ranks, and whether it claims both placements.
    algo: Option<(Draft, bool)>,
    gpus: Vec<(u32, Gpu)>,
}

struct Gpu {
    scratch: u32,
    blocks: Vec<(u32, ThreadBlock)>,
}

struct ThreadBlock {
    /// Its steps' dependences still hold the file's numbers.
    block: Block,
    /// From the file's number of each step that signals, to its position in `block`.
    signals: BTreeMap<u32, u32>,
    elements: u32,
    /// The dependences of `nop`s, which the next real step takes over.
    pending: Vec<StepRef>,
}

impl File {
    fn add(&mut self, tag: &BytesStart<'_>) -> Result<(), Refusal> {
        let misplaced = || "an element is outside its parent".to_owned();
        match tag.name().as_ref() {
            "algo" if self.algo.is_some() => return Err("a second `algo`".into()),
            "algo" => self.algo = Some(read_algo(&Attributes::of(tag)?)?),
            "gpu" => {
                let tag = Attributes::of(tag)?;
                let gpu = Gpu { scratch: tag.parse("s_chunks")?, blocks: Vec::new() };
                self.gpus.push((tag.parse("id")?, gpu));
            }
            "tb" => {
                let tag = Attributes::of(tag)?;
                let block = Block {
                    send_to: tag.unless_minus_one("send")?.map(Rank),
                    recv_from: tag.unless_minus_one("recv")?.map(Rank),
                    channel: Channel(tag.parse("chan")?),
                    steps: Vec::new(),
                };
                let block = ThreadBlock {
                    block,
                    signals: BTreeMap::new(),
                    elements: 0,
                    pending: Vec::new(),
                };
                self.gpus
                    .last_mut()
                    .ok_or_else(misplaced)?
                    .1
                    .blocks
                    .push((tag.parse("id")?, block));
            }
            "step" => {
                let block = self.gpus.last_mut().and_then(|(_, gpu)| gpu.blocks.last_mut());
                block.ok_or_else(misplaced)?.1.add_step(&Attributes::of(tag)?)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<(Draft, bool), Refusal> {
        let (mut draft, also_in_place) = self.algo.ok_or("no `algo` element")?;
        let (declared, found) = (draft.shape.ranks(), self.gpus.len());
        if declared != found {
            return Err(format!("`ngpus` is {declared}, but there are {found} `gpu` elements"));
        }
        let ranks = in_id_order("gpu", self.gpus)?.into_iter().map(Gpu::finish);
        draft.ranks = ranks.collect::<Result<_, _>>()?;
        Ok((draft, also_in_place))
    }
}

fn in_id_order<T>(element: &str, mut items: Vec<(u32, T)>) -> Result<Vec<T>, Refusal> {
    items.sort_by_key(|(id, _)| *id);
    let numbered = (0..).zip(items).map(|(expected, (id, item))| (id == expected).then_some(item));
    numbered
        .collect::<Option<_>>()
        .ok_or_else(|| format!("the `{element}` ids do not count up from 0"))
}

fn read_algo(tag: &Attributes<'_>) -> Result<(Draft, bool), Refusal> {
    let name = tag.get("coll")?.replace('_', "");
    let collective = Collective::from_str(&name).map_err(|error| error.to_string())?;
    let (ranks, loop_chunks): (usize, usize) = (tag.parse("ngpus")?, tag.parse("nchunksperloop")?);
    let shares =
        Shape::new(collective, ranks, 1, false).map_err(|error| error.to_string())?.buffer_chunks();
    if loop_chunks % shares != 0 {
        return Err(format!("`nchunksperloop` is {loop_chunks}, not a multiple of `ngpus`"));
    }
    let in_place = tag.parse::<u8>("inplace")? == 1;
    let both = in_place && tag.get("outofplace").is_ok_and(|value| value == "1");
    let shape = Shape::new(collective, ranks, loop_chunks / shares, in_place && !both);
    let draft = Draft {
        name: tag.get("name").unwrap_or("imported").to_owned(),
        shape: shape.map_err(|error| error.to_string())?,
        protocol: tag.parse("proto")?,
        instances: 1,
        postcondition: Default::default(),
        metadata: Default::default(),
        ranks: Vec::new(),
    };
    Ok((draft, both))
}

impl Gpu {
    fn finish(self) -> Result<RankPlan, Refusal> {
        let blocks = in_id_order("tb", self.blocks)?;
        if blocks.iter().any(|block| !block.pending.is_empty()) {
            return Err("a block ends in a `nop`".into());
        }
        let (mut blocks, signals): (Vec<_>, Vec<_>) =
            blocks.into_iter().map(|block| (block.block, block.signals)).unzip();
        for other in blocks.iter_mut().flat_map(|b| &mut b.steps).flat_map(|step| &mut step.after) {
            // MSCCL releases a waiter at the first signal from the awaited step on.
            let signals = signals.get(other.block.index());
            let signal = signals.and_then(|signals| signals.range(other.step..).next());
            let StepRef { block, step } = *other;
            other.step = *signal
                .ok_or_else(|| format!("block {block} step {step} is awaited, but never signals"))?
                .1;
        }
        Ok(RankPlan { scratch: self.scratch, blocks })
    }
}

impl ThreadBlock {
    fn add_step(&mut self, tag: &Attributes<'_>) -> Result<(), Refusal> {
        let number = self.elements;
        self.elements += 1;
        if tag.parse::<u32>("s")? != number {
            return Err(format!("this step should have `s=\"{number}\"`"));
        }
        if let Some(block) = tag.unless_minus_one("depid")? {
            self.pending.push(StepRef { block: BlockId(block), step: tag.parse("deps")? });
        }
        let (src, dst) = (|| tag.slot("srcbuf", "srcoff"), || tag.slot("dstbuf", "dstoff"));
        let action = match tag.get("type")? {
            "nop" => return Ok(()),
            "s" => Action::Send { src: src()? },
            "r" => Action::Recv { dst: dst()? },
            "rcs" => Action::RecvCopySend { dst: dst()? },
            "rrs" => Action::RecvReduceSend { src: src()? },
            "rrc" => Action::RecvReduceCopy { src: src()?, dst: dst()? },
            "rrcs" => Action::RecvReduceCopySend { src: src()?, dst: dst()? },
            "cpy" => Action::Copy { src: src()?, dst: dst()? },
            "re" => Action::Reduce { srcs: vec![src()?], dst: dst()? },
            other => return Err(format!("unknown step type {other:?}")),
        };
        if tag.parse::<u8>("hasdep")? == 1 {
            self.signals.insert(number, self.block.steps.len() as u32);
        }
        let after = std::mem::take(&mut self.pending);
        self.block.steps.push(Step {
            action,
            count: tag.parse("cnt")?,
            after,
            site: Site::Unknown,
        });
        Ok(())
    }
}

struct Attributes<'a>(Vec<(&'a str, Cow<'a, str>)>);

impl<'a> Attributes<'a> {
    fn of(tag: &'a BytesStart<'_>) -> Result<Self, Refusal> {
        let pairs = tag.attributes().map(|found| found.map(|a| (a.key.into_inner(), a.value)));
        pairs.collect::<Result<_, _>>().map(Self).map_err(|error| error.to_string())
    }

    fn get(&self, name: &str) -> Result<&str, Refusal> {
        let found = self.0.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value.trim()).ok_or_else(|| format!("`{name}` is missing"))
    }

    fn parse<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        let value = self.get(name)?;
        value.parse().map_err(|_| format!("`{name}` cannot be {value:?}"))
    }

    fn unless_minus_one(&self, name: &str) -> Result<Option<u32>, Refusal> {
        if self.get(name)? == "-1" { Ok(None) } else { self.parse(name).map(Some) }
    }

    fn slot(&self, buffer: &str, offset: &str) -> Result<Slot, Refusal> {
        let buffer = match self.get(buffer)? {
            "i" => Buffer::Input,
            "o" => Buffer::Output,
            "s" => Buffer::Scratch,
            other => return Err(format!("`{buffer}` cannot be {other:?}")),
        };
        // A negative offset wraps past the end of any buffer, where the verifier reports it.
        Ok(buffer.at(self.parse::<i32>(offset)?.cast_unsigned()))
    }
}
