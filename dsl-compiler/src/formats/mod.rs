//! Plans as text. Whatever is read is verified, and so is whatever is written for a loader.

mod arithmetic;
mod choices;
mod export;
mod exported;
mod import;
mod json;
mod msccl;
mod mscclpp;
mod reshape;
mod screen;
mod target;

pub use export::Export;
pub use exported::ExportedFile;
pub use import::Import;
pub use msccl::{Objection, Review, Severity};
pub use mscclpp::check as mscclpp_check;
pub use target::Target;
