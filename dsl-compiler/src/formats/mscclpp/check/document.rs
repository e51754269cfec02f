//! The file as the executor's loader reads it, which ignores keys that it does not know.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Unexpected};

use crate::Error;
use crate::text::{Text, excerpt};

#[derive(serde::Deserialize)]
#[serde(expecting = "an object with a plan's settings")]
pub(super) struct Document<'a> {
    pub(super) name: String,
    pub(super) collective: String,
    pub(super) protocol: String,
    pub(super) inplace: bool,
    #[serde(default, deserialize_with = "given")]
    pub(super) num_threads_per_block: Option<Whole<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) buffer_alignment: Option<Whole<u32>>,
    #[serde(default)]
    pub(super) reuse_resources: bool,
    #[serde(default)]
    pub(super) use_double_scratch_buffer: bool,
    #[serde(default, deserialize_with = "given")]
    pub(super) min_message_size: Option<Whole<u64>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) max_message_size: Option<Whole<u64>>,
    #[serde(borrow)]
    pub(super) gpus: Vec<Gpu<'a>>,
}

#[derive(serde::Deserialize)]
pub(super) struct Gpu<'a> {
    pub(super) id: Whole<u32>,
    pub(super) input_chunks: Whole<u32>,
    pub(super) output_chunks: Whole<u32>,
    pub(super) scratch_chunks: Whole<u32>,
    pub(super) channels: Vec<Channels>,
    pub(super) remote_buffers: Vec<RemoteBuffer>,
    #[serde(default)]
    pub(super) semaphores: Vec<Semaphore>,
    #[serde(borrow)]
    pub(super) threadblocks: Vec<Threadblock<'a>>,
}

#[derive(serde::Deserialize, Clone, Copy, PartialEq, Eq, Hash)]
#[serde(rename_all = "lowercase")]
pub(super) enum ChannelType {
    Memory,
    Port,
    Switch,
    None,
}

#[derive(serde::Deserialize, Clone, Copy, PartialEq, Eq)]
pub(super) enum BufferType {
    #[serde(rename = "i")]
    Input,
    #[serde(rename = "o")]
    Output,
    #[serde(rename = "s")]
    Scratch,
}

#[derive(serde::Deserialize)]
pub(super) struct Channels {
    pub(super) channel_type: ChannelType,
    #[serde(default)]
    pub(super) connected_to: Vec<Whole<u32>>,
}

#[derive(serde::Deserialize)]
pub(super) struct RemoteBuffer {
    pub(super) rank: Whole<u32>,
    #[serde(rename = "type")]
    pub(super) buffer: BufferType,
    pub(super) access_channel_types: Vec<ChannelType>,
}

#[derive(serde::Deserialize)]
pub(super) struct Semaphore {
    pub(super) init_value: Whole<i32>,
}

#[derive(serde::Deserialize)]
pub(super) struct Threadblock<'a> {
    pub(super) id: Whole<u32>,
    #[serde(borrow)]
    pub(super) ops: Vec<Op<'a>>,
    pub(super) channels: Vec<ChannelRefs>,
    #[serde(default)]
    pub(super) remote_buffer_refs: Vec<BufferRefs>,
}

#[derive(serde::Deserialize)]
pub(super) struct ChannelRefs {
    pub(super) channel_type: ChannelType,
    pub(super) channel_ids: Vec<Whole<u32>>,
}

#[derive(serde::Deserialize)]
pub(super) struct BufferRefs {
    pub(super) access_channel_type: ChannelType,
    pub(super) remote_buffer_ids: Vec<Whole<u32>>,
}

#[derive(serde::Deserialize)]
pub(super) struct Op<'a> {
    /// Borrowed, so that it also says where the operation is.
    #[serde(borrow)]
    pub(super) name: Cow<'a, str>,
    #[serde(default)]
    pub(super) src_buff: Vec<Operand>,
    #[serde(default)]
    pub(super) dst_buff: Vec<Operand>,
    #[serde(default, deserialize_with = "given")]
    pub(super) channel_type: Option<ChannelType>,
    #[serde(default)]
    pub(super) channel_ids: Vec<Whole<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) tbg_info: Option<Slice>,
    #[serde(default, deserialize_with = "given")]
    pub(super) barrier_id: Option<Whole<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) num_threadblocks: Option<Whole<u32>>,
    #[serde(default)]
    pub(super) semaphore_ids: Vec<Whole<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) iter_context: Option<Windows>,
    #[serde(default, borrow)]
    pub(super) ops: Vec<Op<'a>>,
}

#[derive(serde::Deserialize, Clone, Copy)]
pub(super) struct Operand {
    #[serde(rename = "type", default, deserialize_with = "given")]
    pub(super) buffer: Option<BufferType>,
    #[serde(default, deserialize_with = "given")]
    pub(super) buffer_id: Option<Whole<u32>>,
    #[serde(default, deserialize_with = "given")]
    pub(super) switch_channel_id: Option<Whole<u32>>,
    pub(super) index: Whole<u32>,
    pub(super) size: Whole<u32>,
}

#[derive(serde::Deserialize, Clone, Copy)]
pub(super) struct Slice {
    pub(super) tb_id: Whole<u32>,
    pub(super) tbg_size: Whole<u32>,
}

#[derive(serde::Deserialize, Clone, Copy, PartialEq)]
pub(super) struct Windows {
    pub(super) unit_size: Whole<u32>,
    pub(super) num_chunks: Whole<u32>,
}

/// The loader throws at a `null`.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// The loader also takes `2.0`, and tools that hold numbers as doubles round 2⁶⁴ − 1 up.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Whole<T>(pub(super) T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(WholeVisitor)?;
        let out_of_range = |_| de::Error::custom(format_args!("{number} is out of range"));
        T::try_from(number).map(Self).map_err(out_of_range)
    }
}

struct WholeVisitor;

impl de::Visitor<'_> for WholeVisitor {
    type Value = i128;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_u64<E>(self, number: u64) -> Result<i128, E> {
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<i128, E> {
        Ok(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<i128, E> {
        match number.fract() == 0.0 {
            true => Ok((number as i128).min(u64::MAX.into())),
            false => Err(E::invalid_value(Unexpected::Float(number), &self)),
        }
    }
}

pub(super) fn parse(text: Text<'_>) -> Result<Document<'_>, Error> {
    serde_json::from_str(text.body()).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        let earlier_lines = text.body().split_inclusive('\n').take(line.saturating_sub(1));
        let offset = earlier_lines.map(str::len).sum::<usize>() + column.saturating_sub(1);
        let message = error.to_string();
        let cause = message.strip_suffix(&format!(" at line {line} column {column}"));
        let cause = excerpt(cause.unwrap_or(&message));
        text.malformed(text.body_start() + offset, format_args!("not an MSCCL++ plan: {cause}"))
    })
}
