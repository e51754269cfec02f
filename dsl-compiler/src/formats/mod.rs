//! Plans as text. Readers give drafts, which mean nothing until they are verified.

mod export;
pub(crate) mod json;
pub(crate) mod msccl;
mod mscclpp;

pub use export::{Export, Target};
pub use msccl::MscclXml;

fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
