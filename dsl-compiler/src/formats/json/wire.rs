//! The format's own types, kept apart from the IR so that each can change alone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::ir::shape::{MAX_BUFFER_CHUNKS, MAX_CHANNELS};

pub(super) const FORMAT: &str = "ringsmith-plan";
pub(super) const VERSION: u32 = 2;

/// The fields that every version has.
#[derive(Deserialize)]
pub(super) struct Header {
    pub(super) format: String,
    pub(super) version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan<'a> {
    pub(super) format: String,
    pub(super) version: u32,
    pub(super) name: String,
    pub(super) collective: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) root: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) custom: Option<Custom>,
    pub(super) chunks: usize,
    pub(super) in_place: bool,
    pub(super) instances: usize,
    pub(super) protocol: String,
    /// Version 1 does not have it, and later ones must.
    pub(super) rounding: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ranks_per_node: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) min_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) tags: BTreeMap<String, u64>,
    #[serde(borrow)]
    pub(super) ranks: Vec<RankPlan<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Custom {
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) requires: Vec<Requirement>,
}

/// Shares, as (rank, position).
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Requirement {
    pub(super) output: (u32, u32),
    pub(super) inputs: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RankPlan<'a> {
    #[serde(deserialize_with = "at_most::<_, MAX_BUFFER_CHUNKS>")]
    pub(super) scratch: u32,
    #[serde(borrow)]
    pub(super) blocks: Vec<Block<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Block<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) recv_from: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) send_to: Option<u32>,
    #[serde(deserialize_with = "at_most::<_, { MAX_CHANNELS - 1 }>")]
    pub(super) channel: u32,
    #[serde(borrow)]
    pub(super) steps: Vec<Step<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step<'a> {
    /// Borrowed from the text, which tells where the step is.
    #[serde(borrow)]
    pub(super) op: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) src: Vec<(Buffer, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) dst: Option<(Buffer, u32)>,
    pub(super) count: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) after: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Buffer {
    Input,
    Output,
    Scratch,
}

/// A limit that is checked while parsing gets a position.
fn at_most<'de, D: Deserializer<'de>, const MOST: usize>(source: D) -> Result<u32, D::Error> {
    match u32::deserialize(source)? {
        found if found as usize <= MOST => Ok(found),
        found => Err(serde::de::Error::custom(format!("{found} is too many; the limit is {MOST}"))),
    }
}
