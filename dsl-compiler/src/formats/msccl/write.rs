//! A [`Document`] to text.
//!
//! The loaders' hand-written parser wants no declaration, a tag on one line, single spaces and
//! double quotes, and it does not decode entities.

use super::document::{Algo, Document, Line, letter};
use crate::ir::{Buffer, Rank, Slot};

/// A little more than most `step` elements take.
const LINE_BYTES: usize = 128;

pub(super) fn write(document: &Document) -> String {
    let blocks = document.gpus.iter().flat_map(|gpu| &gpu.blocks);
    let lines: usize = blocks.map(|block| block.lines.len() + 1).sum();
    let mut out = Out(String::with_capacity(lines * LINE_BYTES));
    out.algo(&document.algo);
    for gpu in &document.gpus {
        out.raw("  <gpu").number("id", gpu.id.0).number("i_chunks", gpu.input_chunks);
        out.number("o_chunks", gpu.output_chunks).number("s_chunks", gpu.scratch_chunks).raw(">\n");
        for block in &gpu.blocks {
            let peer = |peer: Option<Rank>| peer.map_or(-1, |peer| i64::from(peer.0));
            out.raw("    <tb").number("id", block.id).number("send", peer(block.send_to));
            out.number("recv", peer(block.recv_from)).number("chan", block.channel.0).raw(">\n");
            block.lines.iter().for_each(|line| out.line(line));
            out.raw("    </tb>\n");
        }
        out.raw("  </gpu>\n");
    }
    out.raw("</algo>\n");
    out.0
}

struct Out(String);

impl Out {
    fn algo(&mut self, algo: &Algo) {
        self.raw("<algo").text("name", algo.name.as_deref().unwrap_or(""));
        self.text("proto", algo.protocol.name()).optional("nchannels", algo.channels);
        self.number("nchunksperloop", algo.loop_chunks).number("ngpus", algo.ranks);
        self.text("coll", &algo.coll).optional("root", algo.root.map(|root| root.0));
        self.number("inplace", u8::from(algo.in_place));
        self.optional("outofplace", algo.out_of_place.map(u8::from));
        self.optional("minBytes", algo.min_bytes).optional("maxBytes", algo.max_bytes).raw(">\n");
    }

    fn line(&mut self, line: &Line) {
        // Every element names two operands, even one that uses neither.
        let operand = |slot: Option<Slot>| slot.unwrap_or(Buffer::Input.at(u32::MAX));
        let (src, dst) = (operand(line.src.or(line.dst)), operand(line.dst.or(line.src)));
        let wait = line.wait.map(|wait| [wait.block.0, wait.step].map(i64::from));
        let [block, step] = wait.unwrap_or([-1; 2]);
        self.raw("      <step").number("s", line.number).text("type", line.kind.name());
        self.text("srcbuf", letter(src.buffer)).number("srcoff", src.index.cast_signed());
        self.text("dstbuf", letter(dst.buffer)).number("dstoff", dst.index.cast_signed());
        self.number("cnt", line.count).number("depid", block).number("deps", step);
        self.number("hasdep", u8::from(line.signals)).raw("/>\n");
    }

    #[inline]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.0.push_str(text);
        self
    }

    #[inline]
    fn text(&mut self, name: &str, value: &str) -> &mut Self {
        self.raw(" ").raw(name).raw("=\"").raw(value).raw("\"")
    }

    #[inline]
    fn number(&mut self, name: &str, value: impl itoa::Integer) -> &mut Self {
        self.text(name, itoa::Buffer::new().format(value))
    }

    fn optional(&mut self, name: &str, value: Option<impl itoa::Integer>) -> &mut Self {
        match value {
            Some(value) => self.number(name, value),
            None => self,
        }
    }
}
