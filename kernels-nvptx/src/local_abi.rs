//! The kernels that work on one rank's own memory and wait for nothing. They are loaded once, with
//! the one for sends and receives, and serve every plan and element type.

/// Copies a part of every chunk of a buffer to packed memory, or back. It takes a [`Packing`].
pub const PACK: &str = "local_pack";
/// Does one ⊕ on packed memory. It takes a [`Combination`].
pub const COMBINE: &str = "local_combine";
/// Makes every byte of a buffer a valid `bool`. It takes an address and a length, and any grid of
/// one dimension can run it.
pub const CLEAN_BOOLS: &str = "local_clean_bools";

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
    /// Where the address of `left` is 0, the result is `right`.
    pub result: Side,
    /// What has been reduced so far.
    pub left: Side,
    /// What is added to it.
    pub right: Side,
    /// The length of each one's elements, a multiple of a vector.
    pub bytes: u64,
    /// The operators that it uses.
    pub operators: Operators,
    /// Unless 0, `right` is first multiplied by the scalar.
    pub scales: u64,
    /// The scalar, in the low bytes.
    pub scalar: u64,
    /// Where to read it instead, unless 0.
    pub scalar_address: u64,
}

/// An operand of a [`Combination`].
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Side {
    /// A multiple of a vector.
    pub address: u64,
    /// That with which a mean holds it; or 0 if it is accumulators.
    pub divisor: u64,
    /// How far apart the words of those are that belong to one word of elements.
    pub stride: u64,
}

/// An element type and an operator, as the numbers that the linker has given their functions.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Operators {
    /// The size of an element.
    pub element_bytes: u32,
    /// How many elements an accumulator is as large as. With 1, nothing is widened or narrowed.
    pub limbs: u32,
    /// Two words of accumulators to one.
    pub combine: u32,
    /// A word of elements times a word of scalars.
    pub scale: u32,
    /// Elements to accumulators.
    pub widen: u32,
    /// Accumulators to elements.
    pub narrow: u32,
}
