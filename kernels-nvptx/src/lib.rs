//! Ringsmith's device primitives, their PTX, and the structs they share with the host.
//!
//! Everything here is internal to Ringsmith and may change in any release: depend on `ringsmith`.
//!
//! The `device` module builds only for `nvptx64`; `cargo xtask ptx` turns it into the two templates.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx, asm_experimental_arch))]

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod call_abi;
#[cfg(target_arch = "nvptx64")]
mod device;
#[doc(hidden)]
pub mod direct_abi;
#[doc(hidden)]
pub mod fp8;
#[doc(hidden)]
pub mod local_abi;
#[doc(hidden)]
pub mod mean;
mod status;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod transfer_abi;

/// The primitives as a PTX template: one `// function NAME` section each.
///
/// Words that start with `RS_` are specialisation constants, which the compiler's linker replaces.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub const PRIMITIVES: &str = include_str!("../ptx/primitives.ptx");

/// The kernels that serve every plan, such as the one for sends and receives, as a template of the same form.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub const TRANSFERS: &str = include_str!("../ptx/transfers.ptx");
