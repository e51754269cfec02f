//! Owning handles for what cudarc's safe layer does not offer.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use ringsmith_compiler::internal::KERNEL_NAME;
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::abi::{Launch, RankBuffers};

use crate::failure::StatusWord;

/// Says what the driver was asked to do.
pub(crate) trait Doing<T> {
    fn doing(self, what: &str) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, what: &str) -> Result<T, Error> {
        self.map_err(|error| {
            Error::new(ErrorKind::Cuda, format!("CUDA cannot {what}: {:?}", error.0))
        })
    }
}

/// The number of GPUs, which is at least 1.
pub(super) fn device_count() -> Result<usize, Error> {
    let missing = |cause: &str| Error::new(ErrorKind::NoDevice, format!("no GPU: {cause}"));
    // SAFETY: it loads the driver's library, as cudarc would next, but without panicking.
    if !unsafe { sys::is_culib_present() } {
        return Err(missing("the NVIDIA driver (libcuda) is not installed"));
    }
    match CudaContext::device_count() {
        Ok(count @ 1..) => Ok(count as usize),
        Ok(_) => Err(missing("the NVIDIA driver sees none")),
        Err(error) => Err(missing(&format!("the NVIDIA driver answers {:?}", error.0))),
    }
}

pub(super) fn can_reach(from: &CudaContext, to: &CudaContext) -> Result<bool, Error> {
    let mut can = 0;
    // SAFETY: both devices exist, and the answer goes to a local.
    let asked = unsafe { sys::cuDeviceCanAccessPeer(&mut can, from.cu_device(), to.cu_device()) };
    asked.result().doing("query peer access").map(|()| can != 0)
}

pub(super) fn enable_peer_access(from: &CudaContext, to: &CudaContext) -> Result<(), Error> {
    from.bind_to_thread().doing("select a GPU")?;
    // SAFETY: both contexts are live.
    match unsafe { sys::cuCtxEnablePeerAccess(to.cu_ctx(), 0) } {
        sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
        other => other.result().doing("enable peer access"),
    }
}

/// Device memory that peers can reach, unlike that of cudarc's stream-ordered pool.
pub(super) struct Allocation {
    stream: Arc<CudaStream>,
    address: u64,
    bytes: usize,
}

impl Allocation {
    pub(super) fn uninitialised(stream: &Arc<CudaStream>, bytes: usize) -> Result<Self, Error> {
        stream.context().bind_to_thread().doing("select a GPU")?;
        // SAFETY: the memory is never read on the host without having been written.
        let address = unsafe { result::malloc_sync(bytes.max(1)) }
            .doing(&format!("allocate {bytes} bytes"))?;
        Ok(Self { stream: stream.clone(), address, bytes })
    }

    /// The zeros are there once `stream` has caught up.
    pub(super) fn zeroed(stream: &Arc<CudaStream>, bytes: usize) -> Result<Self, Error> {
        let this = Self::uninitialised(stream, bytes)?;
        // SAFETY: exactly the new allocation.
        unsafe { result::memset_d8_async(this.address, 0, bytes, stream.cu_stream()) }
            .doing("clear memory")?;
        Ok(this)
    }

    pub(super) fn holding<T: Copy>(stream: &Arc<CudaStream>, values: &[T]) -> Result<Self, Error> {
        let this = Self::uninitialised(stream, size_of_val(values))?;
        if this.bytes > 0 {
            // SAFETY: the sizes match, and the copy is over before `values` can go.
            let copied =
                unsafe { result::memcpy_htod_async(this.address, values, stream.cu_stream()) };
            copied.and_then(|()| stream.synchronize()).doing("copy to the GPU")?;
        }
        Ok(this)
    }

    /// Fills `values` from the start of the allocation, as far as that goes.
    pub(super) fn read_into<T: bytemuck::Pod>(&self, values: &mut [T]) -> Result<(), Error> {
        let bytes = bytemuck::cast_slice_mut::<T, u8>(values);
        let length = bytes.len().min(self.bytes);
        if length == 0 {
            return Ok(());
        }
        self.stream.context().bind_to_thread().doing("select a GPU")?;
        // SAFETY: both sides have `length` bytes, and the copy is over before this returns.
        let copied = unsafe {
            result::memcpy_dtoh_async(&mut bytes[..length], self.address, self.stream.cu_stream())
        };
        copied.and_then(|()| self.stream.synchronize()).doing("copy from the GPU")
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // If the context has failed, its memory goes with it.
        let _ = self.stream.synchronize();
        // SAFETY: calls end before they return, and nothing else on the stream is pending.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

/// The status word, in host memory that every GPU can reach.
pub(super) struct MappedWord {
    context: Arc<CudaContext>,
    word: NonNull<AtomicU64>,
}

// SAFETY: it is an atomic, which any thread may use or free.
unsafe impl Send for MappedWord {}
// SAFETY: as above.
unsafe impl Sync for MappedWord {}

impl MappedWord {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self, Error> {
        context.bind_to_thread().doing("select a GPU")?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the memory is initialised below, before anything reads it.
        let memory =
            unsafe { result::malloc_host(size_of::<AtomicU64>(), flags) }.doing("pin memory")?;
        let word = NonNull::new(memory.cast::<AtomicU64>())
            .ok_or_else(|| Error::new(ErrorKind::System, "CUDA pinned no memory"))?;
        // SAFETY: pinned memory is page-aligned, and this is large enough.
        unsafe { word.write(AtomicU64::new(0)) };
        Ok(Self { context: context.clone(), word })
    }

    /// With unified addressing, which every supported GPU has, it is the same on all of them.
    pub(super) fn address(&self) -> u64 {
        self.word.as_ptr() as u64
    }
}

impl StatusWord for MappedWord {
    fn word(&self) -> &AtomicU64 {
        // SAFETY: it is initialised, and lives as long as `self`.
        unsafe { self.word.as_ref() }
    }
}

impl Drop for MappedWord {
    fn drop(&mut self) {
        let _ = self.context.bind_to_thread();
        // SAFETY: the group holds this until its last call has ended.
        let _ = unsafe { result::free_host(self.word.as_ptr().cast()) };
    }
}

/// A plan's module, loaded on one GPU.
pub(super) struct Kernel {
    context: Arc<CudaContext>,
    module: sys::CUmodule,
    function: sys::CUfunction,
}

// SAFETY: the driver lets any thread use its handles, and each use binds the context.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Compiles `ptx`. Unlike cudarc's loader, this reports why the driver refused it.
    pub(super) fn load(context: &Arc<CudaContext>, ptx: &str) -> Result<Self, Error> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let terminated =
            |text: &str| CString::new(text).map_err(|_| Error::invalid("the PTX holds a NUL"));
        let (ptx, name) = (terminated(ptx)?, terminated(KERNEL_NAME)?);
        context.bind_to_thread().doing("select a GPU")?;
        let mut log = [0_u8; 4096];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values =
            [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len())];
        let mut module = ptr::null_mut();
        // SAFETY: the text is terminated, and the two options describe `log`.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                ptr::from_ref(&*ptx).cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.result().doing(&format!("compile the plan's kernel ({})", log.trim()))?;
        let mut kernel = Self { context: context.clone(), module, function: ptr::null_mut() };
        // SAFETY: the module was just loaded.
        kernel.function =
            unsafe { result::module::get_function(module, name) }.doing("find the kernel")?;
        Ok(kernel)
    }

    pub(super) fn blocks_per_multiprocessor(&self, threads: u32) -> Result<usize, Error> {
        self.context.bind_to_thread().doing("select a GPU")?;
        let mut blocks = 0;
        // SAFETY: the function is loaded, and the answer goes to a local.
        let asked = unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
                &mut blocks,
                self.function,
                threads as i32,
                0,
                0,
            )
        };
        asked.result().doing("compute occupancy").map(|()| blocks as usize)
    }

    /// # Safety
    ///
    /// The parameters must describe live memory of the sizes that the kernel's plan implies, which
    /// nothing else uses until `stream` has passed the launch; `ranks` must be as long as the
    /// kernel's second parameter.
    pub(super) unsafe fn launch(
        &self,
        stream: &CudaStream,
        grid: (u32, u32, u32),
        threads: u32,
        launch: &Launch,
        ranks: &[RankBuffers],
    ) -> Result<(), Error> {
        self.context.bind_to_thread().doing("select a GPU")?;
        let mut parameters =
            [ptr::from_ref(launch).cast_mut().cast(), ranks.as_ptr().cast_mut().cast()];
        // SAFETY: the caller vouches for the parameters, which the driver copies and does not write.
        let launched = unsafe {
            result::launch_cooperative_kernel(
                self.function,
                grid,
                (threads, 1, 1),
                0,
                stream.cu_stream(),
                &mut parameters,
            )
        };
        launched.doing("launch the plan's kernel")
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let _ = self.context.bind_to_thread();
        // SAFETY: calls end before they return, so no launch of it is pending.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
