//! Virtual memory management.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::without_provenance_mut;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUmemAllocationHandleType, CUpointer_attribute, CUresult};

use super::on_executor;
use super::side::*;

pub(crate) const GRANULE: usize = 2 << 20;
const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn location(id: i32) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id }
}

fn properties(device: i32, handles: CUmemAllocationHandleType) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: handles,
        location: location(device),
        // SAFETY: zero is a value of every field.
        ..unsafe { std::mem::zeroed() }
    }
}

fn create_with(size: usize, properties: sys::CUmemAllocationProp) -> Outcome<u64> {
    let mut handle = 0;
    // SAFETY: both pointers are to locals.
    unsafe { sys::cuMemCreate(&mut handle, size, &properties, 0) }.result().map(|()| handle)
}

pub(crate) fn create(device: i32) -> Outcome<u64> {
    create_with(GRANULE, properties(device, DESCRIPTOR))
}

fn release(handle: u64) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuMemRelease(handle) }.result()
}

pub(crate) fn share(handle: u64) -> Outcome<OwnedFd> {
    let mut raw = -1;
    // SAFETY: the answer goes to a local, and is a descriptor that the caller must close.
    unsafe {
        sys::cuMemExportToShareableHandle((&raw mut raw).cast(), handle, DESCRIPTOR, 0).result()?;
        Ok(OwnedFd::from_raw_fd(raw))
    }
}

pub(crate) fn import(descriptor: OwnedFd) -> Outcome<u64> {
    let (mut handle, raw) = (0, without_provenance_mut(descriptor.as_raw_fd() as usize));
    // SAFETY: the descriptor is open, and the answer goes to a local.
    unsafe { sys::cuMemImportFromShareableHandle(&mut handle, raw, DESCRIPTOR) }.result()?;
    Ok(handle)
}

fn reserve(size: usize) -> Outcome<u64> {
    let mut start = 0;
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuMemAddressReserve(&mut start, size, 0, 0, 0) }.result().map(|()| start)
}

fn unreserve(start: u64, size: usize) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuMemAddressFree(start, size) }.result()
}

fn map_at(start: u64, handle: u64) -> Outcome {
    // SAFETY: the executor checks the range.
    unsafe { sys::cuMemMap(start, GRANULE, 0, handle, 0) }.result()
}

pub(crate) fn unmap(start: u64, size: usize) -> Outcome {
    // SAFETY: the executor catches any later use.
    unsafe { sys::cuMemUnmap(start, size) }.result()
}

pub(crate) fn grant(start: u64, device: i32) -> Outcome {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let grant = sys::CUmemAccessDesc { location: location(device), flags };
    // SAFETY: there is one description.
    unsafe { sys::cuMemSetAccess(start, GRANULE, &grant, 1) }.result()
}

/// Maps the memory at a new address, with access for these devices.
pub(crate) fn map(handle: u64, devices: &[i32]) -> Outcome<u64> {
    let start = reserve(GRANULE)?;
    map_at(start, handle)?;
    devices.iter().try_for_each(|&device| grant(start, device)).map(|()| start)
}

fn fill(side: &Side, start: u64, byte: u8) -> Outcome {
    // SAFETY: the executor checks the range.
    unsafe { result::memset_d8_async(start, byte, 64, side.stream.cu_stream()) }?;
    side.stream.synchronize()
}

/// The device's ordinal, and whether the memory can have an IPC handle.
pub(crate) fn attributes(address: u64) -> Outcome<[i32; 2]> {
    let get = |attribute| {
        let mut value = -1;
        // SAFETY: each of these attributes takes four bytes.
        unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), attribute, address) }
            .result()?;
        Outcome::Ok(value)
    };
    Ok([
        get(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?,
        get(CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)?,
    ])
}

#[test]
fn each_call_checks_its_ranges() {
    const INVALID: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
    let report = on_executor(&[TWO_DEVICES], || {
        use sys::CUdevice_attribute as Attribute;
        let side = Side::alone(0)?;
        for supported in [
            Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
        ] {
            assert_eq!(side.stream.context().attribute(supported)?, 1);
        }
        let (mut granularity, wanted) = (0, properties(0, DESCRIPTOR));
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: both pointers are to locals.
        unsafe { sys::cuMemGetAllocationGranularity(&mut granularity, &wanted, least) }.result()?;
        assert_eq!(granularity, GRANULE);
        assert_eq!(code(create_with(GRANULE / 2, wanted)), INVALID);
        assert_eq!(code(create(2)), CUresult::CUDA_ERROR_INVALID_DEVICE);
        let private = properties(0, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE);
        assert_eq!(code(share(create_with(GRANULE, private)?)), INVALID);
        assert_eq!(code(import(File::open("/proc/self/exe").unwrap().into())), INVALID);

        let (handle, start) = (create(1)?, reserve(2 * GRANULE)?);
        let second = start + GRANULE as u64;
        assert_eq!(code(grant(start, 0)), INVALID);
        assert_eq!(code(map_at(start + 4096, handle)), INVALID);
        assert_eq!(code(map_at(second + GRANULE as u64, handle)), INVALID);
        map_at(second, handle)?;
        assert_eq!(code(map_at(second, handle)), INVALID);
        assert_eq!(code(unmap(second, GRANULE / 2)), INVALID);
        assert_eq!(code(unreserve(start, 2 * GRANULE)), INVALID);
        assert_eq!([code(free(second)), code(export(second))], [INVALID; 2]);

        let (mut found, mut size) = (0, 0);
        // SAFETY: the answers go to locals.
        unsafe { sys::cuMemGetAddressRange_v2(&mut found, &mut size, second + 9) }.result()?;
        assert_eq!((found, size), (second, GRANULE));
        assert_eq!(attributes(second + 9)?, [1, 0]);
        assert_eq!(attributes(side.holding(&[0; 2])? + 4)?, [0, 1]);
        // SAFETY: the memory is never read.
        let pooled = unsafe { result::malloc_async(side.stream.cu_stream(), 4) }?;
        assert_eq!(attributes(pooled)?, [0, 0]);
        assert_eq!(code(attributes(start)), INVALID);

        unmap(second, GRANULE)?;
        assert_eq!(code(unreserve(start, GRANULE)), INVALID);
        unreserve(start, 2 * GRANULE)?;
        release(handle)?;
        assert_eq!(code(release(handle)), CUresult::CUDA_ERROR_INVALID_HANDLE);
        Ok(())
    });
    assert_findings(report, &[]);
}

#[test]
fn memory_lasts_until_its_last_mapping_has_gone() {
    let report = on_executor(&[], || {
        let side = Side::alone(0)?;
        let used = || result::mem_get_info().map(|(free, total)| total - free);
        let handle = create(0)?;
        let (first, second) = (map(handle, &[0])?, map(handle, &[0])?);
        release(handle)?;
        fill(&side, first, 1)?;
        unmap(first, GRANULE)?;
        assert_eq!((side.words(second)?, used()?), ([0x0101_0101], GRANULE));
        unmap(second, GRANULE)?;
        assert_eq!(used()?, 0);
        side.launch(SET_FLAG, 1, [second, 0])?;
        assert_eq!(code(side.stream.synchronize()), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        Ok(())
    });
    assert_findings(report, &["out-of-bounds"]);
}

#[test]
fn even_the_owner_needs_access_and_unshared_memory_is_checked_in_full() {
    let report = on_executor(&[TWO_DEVICES], || {
        type Use = fn(&Side, u64) -> Outcome;
        let uses: [(&[i32], Use); 4] = [
            (&[1], |side, start| side.launch(SET_FLAG, 1, [start, 0])),
            (&[], |side, start| fill(side, start, 0)),
            (&[0], |side, start| side.launch("ld.u32 %r0, [%a];", 1, [start, 0])),
            (&[0], |side, start| side.launch("st.u32 [%a], 1;", 2, [start, 0])),
        ];
        for (devices, touch) in uses {
            // Releasing the context clears the finding.
            let side = Side::alone(0)?;
            let start = map(create(0)?, devices)?;
            assert!(touch(&side, start).and_then(|()| side.stream.synchronize()).is_err());
            drop(side);
            release_leaked_contexts();
        }
        Ok(())
    });
    assert_findings(report, &["no-peer-access", "no-peer-access", "uninitialised", "race"]);
}

/// `Side::launch` leaks its module, and with it a reference to the context.
fn release_leaked_contexts() {
    // SAFETY: nothing that is left uses the context.
    while unsafe { sys::cuDevicePrimaryCtxRelease_v2(0) }.result().is_ok() {}
}

#[test]
fn shared_memory_carries_flags_and_outlives_its_maker() {
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_STRICT_IPC", "1")], || {
        let importer = |side: &mut Side| {
            let handle = import(side.receive_descriptor())?;
            let (start, (done, address)) = (map(handle, &[0])?, pinned_word()?);
            release(handle)?;
            assert_eq!(attributes(start)?, [1, 0]);
            let body =
                format!("{SET_FLAG} add.u64 %a, %a, 4; {AWAIT_FLAG} st.release.sys.u32 [%b], 1;");
            side.launch(&body, 1, [start, address])?;
            await_value(done, 1);
            side.meet();
            side.kill_peer();
            side.launch("red.sys.add.u32 [%a], 1;", 3, [start, 0])?;
            assert_eq!(side.words(start)?, [4, 1]);
            assert_eq!(side.words(start + 64)?, [0xcdcd_cdcd]);
            let is_held = || {
                let mut open = fs::read_dir("/proc/self/fd").unwrap();
                let named = |text: &str| text.contains("memfd:ptx-exec");
                named(&fs::read_to_string("/proc/self/maps").unwrap())
                    || open.any(|it| named(&format!("{:?}", fs::read_link(it.unwrap().path()))))
            };
            assert!(is_held());
            unmap(start, GRANULE)?;
            assert!(!is_held());
            Ok(())
        };
        pair(importer, |side| {
            let handle = create(1)?;
            let start = map(handle, &[1])?;
            fill(side, start, 0)?;
            side.launch(&format!("{AWAIT_FLAG} st.release.sys.u32 [%a+4], 1;"), 1, [start, 0])?;
            side.send_descriptor(share(handle)?);
            side.meet();
            side.meet();
            unreachable!("the other process kills this one instead");
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn a_descriptor_alone_keeps_the_memory() {
    let report = on_executor(&[], || {
        let (side, handle) = (Side::alone(0)?, create(0)?);
        let (start, descriptor) = (map(handle, &[0])?, share(handle)?);
        fill(&side, start, 2)?;
        unmap(start, GRANULE).and(release(handle))?;
        assert_eq!(side.words(map(import(descriptor)?, &[0])?)?, [0x0202_0202]);
        Ok(())
    });
    assert_findings(report, &[]);
}
