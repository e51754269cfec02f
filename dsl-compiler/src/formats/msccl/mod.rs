//! MSCCL XML: `algo` > `gpu` > `tb` > `step`.

mod export;
mod import;

pub use export::MscclXml;
pub(crate) use export::export;
pub use import::import;
