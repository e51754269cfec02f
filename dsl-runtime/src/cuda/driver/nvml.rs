//! GPUs and their NVLinks, from NVML. It comes with the driver, and is loaded when first needed.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_topology::{Architecture, Gpu};

/// No GPU has more. NVML refuses the numbers of those that a GPU lacks.
const MAX_NVLINKS: c_uint = 18;
const SUCCESS: Status = 0;
/// `NVML_NVLINK_CAP_P2P_SUPPORTED`.
const CAPABILITY_P2P: c_uint = 0;
/// `NVML_FI_DEV_NVLINK_GET_STATE`.
const FIELD_LINK_STATE: c_uint = 165;
const ENABLED: c_uint = 1;

type Status = c_int;
type Handle = *mut c_void;

/// `nvmlPciInfo_t`.
#[derive(Default)]
#[repr(C)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    numbers: [c_uint; 5],
    bus_id: [u8; 32],
}

/// `nvmlFieldValue_t`.
#[derive(Default)]
#[repr(C)]
struct FieldValue {
    field: c_uint,
    scope: c_uint,
    times: [i64; 2],
    value_type: c_uint,
    status: Status,
    /// A union of eight bytes, which starts with the `unsigned int` that a state is.
    value: [c_uint; 2],
}

const _: () = assert!(size_of::<PciInfo>() == 68 && size_of::<FieldValue>() == 40);

/// Describes the GPUs at these PCI bus ids, in that order, or else all of the host's.
///
/// NVML numbers GPUs otherwise than CUDA does, and ignores `CUDA_VISIBLE_DEVICES`.
pub(crate) fn gpus(bus_ids: Option<&[String]>) -> Result<Vec<Gpu>, Error> {
    let nvml = Nvml::start()?;
    match bus_ids {
        Some(ids) => ids.iter().map(|id| nvml.device_at(id)?.describe()).collect(),
        None => (0..nvml.count()?).map(|index| nvml.device(index)?.describe()).collect(),
    }
}

/// The library, initialised for as long as this lives. NVML counts its users.
struct Nvml {
    shutdown: unsafe extern "C" fn() -> Status,
    count: unsafe extern "C" fn(*mut c_uint) -> Status,
    by_index: unsafe extern "C" fn(c_uint, *mut Handle) -> Status,
    by_bus_id: unsafe extern "C" fn(*const c_char, *mut Handle) -> Status,
    pci_info: unsafe extern "C" fn(Handle, *mut PciInfo) -> Status,
    compute_capability: unsafe extern "C" fn(Handle, *mut c_int, *mut c_int) -> Status,
    link_capability: unsafe extern "C" fn(Handle, c_uint, c_uint, *mut c_uint) -> Status,
    link_state: unsafe extern "C" fn(Handle, c_uint, *mut c_uint) -> Status,
    link_remote: unsafe extern "C" fn(Handle, c_uint, *mut PciInfo) -> Status,
    field_values: unsafe extern "C" fn(Handle, c_int, *mut FieldValue) -> Status,
}

impl Nvml {
    fn start() -> Result<Self, Error> {
        let name = c"libnvidia-ml.so.1";
        // SAFETY: the name is terminated. The library stays loaded, so its functions stay valid.
        let library = NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) })
            .ok_or_else(|| no_gpu("the NVIDIA driver's libnvidia-ml is not installed"))?;
        // SAFETY: each type is that of the function in nvml.h, whose names carry their versions.
        // `nvmlInit_v2` takes nothing, and may be called from any thread, any number of times.
        unsafe {
            let init: unsafe extern "C" fn() -> Status = function(library, c"nvmlInit_v2")?;
            // It must not shut down what it did not start.
            let nvml = ManuallyDrop::new(Self {
                shutdown: function(library, c"nvmlShutdown")?,
                count: function(library, c"nvmlDeviceGetCount_v2")?,
                by_index: function(library, c"nvmlDeviceGetHandleByIndex_v2")?,
                by_bus_id: function(library, c"nvmlDeviceGetHandleByPciBusId_v2")?,
                pci_info: function(library, c"nvmlDeviceGetPciInfo_v3")?,
                compute_capability: function(library, c"nvmlDeviceGetCudaComputeCapability")?,
                link_capability: function(library, c"nvmlDeviceGetNvLinkCapability")?,
                link_state: function(library, c"nvmlDeviceGetNvLinkState")?,
                link_remote: function(library, c"nvmlDeviceGetNvLinkRemotePciInfo_v2")?,
                field_values: function(library, c"nvmlDeviceGetFieldValues")?,
            });
            match init() {
                SUCCESS => Ok(ManuallyDrop::into_inner(nvml)),
                status => Err(no_gpu(&format!("NVML cannot start: error {status}"))),
            }
        }
    }

    fn count(&self) -> Result<c_uint, Error> {
        let mut count = 0;
        // SAFETY: NVML is initialised, and the answer goes to a local.
        check(unsafe { (self.count)(&mut count) }, "count the GPUs")?;
        Ok(count)
    }

    fn device(&self, index: c_uint) -> Result<Device<'_>, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: NVML is initialised and checks the index, and the answer goes to a local.
        check(unsafe { (self.by_index)(index, &mut handle) }, &format!("open GPU {index}"))?;
        Ok(Device { nvml: self, handle })
    }

    fn device_at(&self, bus_id: &str) -> Result<Device<'_>, Error> {
        let name = CString::new(bus_id)
            .map_err(|_| Error::invalid(format!("{bus_id:?} is not a PCI bus id")))?;
        let mut handle = ptr::null_mut();
        // SAFETY: NVML is initialised, the name is terminated, and the answer goes to a local.
        let status = unsafe { (self.by_bus_id)(name.as_ptr(), &mut handle) };
        check(status, &format!("open the GPU at {bus_id}"))?;
        Ok(Device { nvml: self, handle })
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: this pairs with the start, and no `Device` outlives its borrow of `self`.
        unsafe { (self.shutdown)() };
    }
}

/// A handle that NVML gave, which is valid while the library is borrowed.
struct Device<'a> {
    nvml: &'a Nvml,
    handle: Handle,
}

impl Device<'_> {
    fn describe(&self) -> Result<Gpu, Error> {
        let (mut info, mut major, mut minor) = (PciInfo::default(), 0, 0);
        // SAFETY: the handle is valid, and `info` has the layout that this version fills.
        check(unsafe { (self.nvml.pci_info)(self.handle, &mut info) }, "find a GPU's bus id")?;
        // SAFETY: the handle is valid, and the answers go to locals.
        let status = unsafe { (self.nvml.compute_capability)(self.handle, &mut major, &mut minor) };
        check(status, "find a GPU's compute capability")?;
        let compute_capability = (major * 10 + minor).unsigned_abs();
        let links = (0..MAX_NVLINKS)
            .filter(|&link| self.reaches_peers(link) && self.is_active(link, compute_capability));
        Ok(Gpu {
            bus_id: info.bus_id(),
            architecture: Architecture::Nvidia { compute_capability },
            links: links.map(|link| self.far_end(link)).collect(),
        })
    }

    fn reaches_peers(&self, link: c_uint) -> bool {
        let mut answer = 0;
        // SAFETY: the handle is valid, NVML checks the link, and the answer goes to a local.
        let status =
            unsafe { (self.nvml.link_capability)(self.handle, link, CAPABILITY_P2P, &mut answer) };
        status == SUCCESS && answer != 0
    }

    fn is_active(&self, link: c_uint, compute_capability: u32) -> bool {
        // From Hopper on, the state is a field.
        if compute_capability >= 90 {
            let mut field =
                FieldValue { field: FIELD_LINK_STATE, scope: link, ..Default::default() };
            // SAFETY: the handle is valid, and there is the one field that the count promises.
            let status = unsafe { (self.nvml.field_values)(self.handle, 1, &mut field) };
            if status == SUCCESS && field.status == SUCCESS {
                return field.value[0] == ENABLED;
            }
        }
        let mut state = 0;
        // SAFETY: the handle is valid, NVML checks the link, and the answer goes to a local.
        let status = unsafe { (self.nvml.link_state)(self.handle, link, &mut state) };
        status == SUCCESS && state == ENABLED
    }

    /// Empty if it is hidden, as a virtual machine's NVSwitches are.
    fn far_end(&self, link: c_uint) -> String {
        let mut info = PciInfo::default();
        // SAFETY: the handle is valid, and `info` has the layout that this version fills.
        let status = unsafe { (self.nvml.link_remote)(self.handle, link, &mut info) };
        if status == SUCCESS { info.bus_id() } else { String::new() }
    }
}

impl PciInfo {
    fn bus_id(&self) -> String {
        let id = CStr::from_bytes_until_nul(&self.bus_id).unwrap_or_default();
        id.to_string_lossy().into_owned()
    }
}

/// # Safety
///
/// `library` must be loaded, and `F` must be a pointer to a function of the named one's type.
unsafe fn function<F: Copy>(library: NonNull<c_void>, name: &CStr) -> Result<F, Error> {
    const { assert!(size_of::<F>() == size_of::<NonNull<c_void>>()) };
    // SAFETY: the library is loaded, and the name is terminated.
    let address = NonNull::new(unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) })
        .ok_or_else(|| no_gpu(&format!("the NVIDIA driver's libnvidia-ml lacks {name:?}")))?;
    // SAFETY: the address is not null, and the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

fn check(status: Status, what: &str) -> Result<(), Error> {
    match status {
        SUCCESS => Ok(()),
        _ => Err(Error::new(ErrorKind::Cuda, format!("NVML cannot {what}: error {status}"))),
    }
}

fn no_gpu(cause: &str) -> Error {
    Error::new(ErrorKind::NoDevice, format!("no GPU: {cause}"))
}
