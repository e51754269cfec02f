//! The kernels that work on one rank's own memory and wait for nothing. They are loaded once, with
//! the one for sends and receives, and serve every plan and element type.

/// Copies a part of every chunk of a buffer to packed memory, or back. It takes a [`Packing`].
pub const PACK: &str = "local_pack";
/// Does one ⊕ on packed memory. It takes a [`Combination`].
pub const COMBINE: &str = "local_combine";

/// The parameter of [`PACK`], which any grid of one dimension can run.
///
/// A chunk is its body and then, if the share has a remainder, one vector from the share's end.
/// What that vector has past the end is packed as zeros, and is not unpacked.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Packing {
    /// The address of the caller's buffer, at any alignment.
    pub buffer: u64,
    /// The address of the packed memory, a multiple of a vector.
    pub packed: u64,
    /// 0 to copy from the buffer, and 1 to copy to it.
    pub unpacks: u64,
    /// The shares in the buffer.
    pub shares: u64,
    /// The plan's instances.
    pub instances: u64,
    /// The chunks of one instance in a share.
    pub chunks: u64,
    /// NCCL's `count`, in bytes.
    pub share_bytes: u64,
    /// The part of a chunk that is contiguous in the buffer.
    pub body_bytes: u64,
    /// Where in each chunk the part starts. A multiple of a vector.
    pub offset: u64,
    /// Its length, likewise.
    pub bytes: u64,
    /// How far apart the parts are in packed memory: by share, by instance and by chunk.
    pub strides: [u64; 3],
}

/// The parameter of [`COMBINE`], which any grid of one dimension can run: `result = left ⊕ right`.
/// The result may be either side.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Combination {
    /// Addresses, each a multiple of a vector. Where `left` is 0, the result is `right`.
    pub result: u64,
    /// What has been reduced so far.
    pub left: u64,
    /// What is added to it.
    pub right: u64,
    /// Their length, a multiple of a vector.
    pub bytes: u64,
    /// The element type and operator, as the compiler's `arithmetic_code` numbers them.
    pub arithmetic: u64,
    /// Unless 0, `right` is first multiplied by the scalar.
    pub scales: u64,
    /// The scalar, in the low bytes.
    pub scalar: u64,
    /// Where to read it instead, unless 0.
    pub scalar_address: u64,
    /// Unless 0, the number of ranks by which the result is divided.
    pub divisor: u64,
}

/// What can be done to two words of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Addition.
    Sum,
    /// Multiplication.
    Prod,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// Division of each element on the left by the whole word on the right.
    Divide,
}

/// An element type and an [`Operation`], as in [`Combination::arithmetic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arithmetic(pub u32);

impl Arithmetic {
    /// Packs a number for the type above its size, and that above the operation.
    #[inline(always)]
    pub fn new(type_number: u8, element_bytes: u8, operation: Operation) -> Self {
        Self(u32::from(type_number) << 16 | u32::from(element_bytes) << 8).with(operation)
    }

    /// Another operation on the same type.
    #[inline(always)]
    pub fn with(self, operation: Operation) -> Self {
        Self(self.0 & !0xff | operation as u32)
    }

    /// The size of an element.
    #[inline(always)]
    pub fn element_bytes(self) -> u32 {
        self.0 >> 8 & 0xff
    }
}
