//! Machines whose devices cannot reach each other, or not all be seen.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUresult};

use super::on_executor;
use super::side::*;
use super::virtual_memory::{attributes, create, grant, import, map, share};

fn can_access(device: i32, peer: i32) -> Outcome<i32> {
    let mut can = -1;
    // SAFETY: the answer goes to a local.
    unsafe { sys::cuDeviceCanAccessPeer(&mut can, device, peer) }.result().map(|()| can)
}

fn enable(side: &Side, peer: &Side) -> Outcome {
    side.stream.context().bind_to_thread()?;
    // SAFETY: the peer's context is alive.
    unsafe { sys::cuCtxEnablePeerAccess(peer.stream.context().cu_ctx(), 0) }.result()
}

/// Offers a word that holds 5 in each way, and waits until the other process has done.
fn offer(side: &mut Side) -> Outcome {
    let (handle, physical) = (export(side.holding(&[5])?)?, create(0)?);
    side.launch("st.u32 [%a], 5;", 1, [map(physical, &[0])?, 0])?;
    side.stream.synchronize()?;
    side.send(handle);
    side.send_descriptor(share(physical)?);
    side.meet();
    Ok(())
}

#[test]
fn without_peers_a_device_maps_only_its_own_memory() {
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_PEERS", "none")], || {
        pair(offer, |side| {
            const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
            let handle = side.receive();
            let start = map(import(side.receive_descriptor())?, &[])?;
            assert_eq!(can_access(1, 0)?, 0);
            assert_eq!(code(open(handle)), UNSUPPORTED);
            assert_eq!(code(grant(start, 1)), CUresult::CUDA_ERROR_INVALID_DEVICE);
            let owner = Side::alone(0)?;
            grant(start, 0)?;
            assert_eq!([owner.words(start)?, owner.words(open(handle)?)?], [[5]; 2]);
            assert_eq!(code(enable(side, &owner)), UNSUPPORTED);
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn corrupt_peers_give_kernels_wrong_data_and_no_finding() {
    /// Loads the word at `%a`, stores 6 there, and loads it again.
    const PROBE: &str = "ld.u32 %r0, [%a]; st.u32 [%b], %r0; st.relaxed.sys.u32 [%a], 6;
        ld.relaxed.sys.u32 %r0, [%a]; st.u32 [%b+4], %r0;";
    let report = on_executor(&[TWO_DEVICES, ("PTX_EXEC_PEERS", "corrupt")], || {
        pair(offer, |side| {
            let owner = Side::alone(0)?;
            let direct = owner.holding(&[5])?;
            assert_eq!(can_access(1, 0)?, 1);
            enable(side, &owner)?;
            let opened = open(side.receive())?;
            let mapped = map(import(side.receive_descriptor())?, &[1])?;
            let (own, seen) = (side.holding(&[5])?, side.holding(&[0; 2])?);
            for (word, is_right) in [(own, true), (direct, false), (opened, false), (mapped, false)]
            {
                side.launch(PROBE, 1, [word, seen])?;
                let ([loaded, reloaded], [stored]) = (side.words(seen)?, side.words(word)?);
                assert_eq!([loaded == 5, stored == 6, reloaded == 6], [is_right; 3]);
            }
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}

const THREE_DEVICES: (&str, &str) = ("PTX_EXEC_DEVICES", "3");

#[test]
fn visible_devices_are_renumbered_and_keep_their_names() {
    let settings = [THREE_DEVICES, ("CUDA_VISIBLE_DEVICES", "2"), (PEER_SEES, "1,0,2")];
    let report = on_executor(&settings, || {
        let only_one = |side: &mut Side| {
            assert_eq!(CudaContext::device_count()?, 1);
            assert_eq!(side.stream.context().uuid()?.bytes[15], 2);
            offer(side)
        };
        pair(only_one, |side| {
            let bus = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID;
            let context = side.stream.context();
            assert_eq!((context.uuid()?.bytes[15], context.attribute(bus)?), (0, 1));
            let opened = open(side.receive())?;
            let mapped = map(import(side.receive_descriptor())?, &[1])?;
            assert_eq!([attributes(opened)?, attributes(mapped)?], [[2, 0]; 2]);
            assert_eq!([side.words(opened)?, side.words(mapped)?], [[5]; 2]);
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}

#[test]
fn memory_of_a_hidden_device_cannot_be_imported() {
    let report = on_executor(&[THREE_DEVICES, (PEER_SEES, "1,2")], || {
        pair(offer, |side| {
            let attempts = [open(side.receive()), import(side.receive_descriptor())];
            assert_eq!(attempts.map(code), [CUresult::CUDA_ERROR_INVALID_DEVICE; 2]);
            side.meet();
            Ok(())
        })
    });
    assert_findings(report, &[]);
}
