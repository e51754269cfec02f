//! A native algorithm that reads its peers' inputs where they are.

use ringsmith::native::{Native, NativeCall, Peers};
use ringsmith::prelude::*;
use ringsmith::selection::{Built, Collection, Description, Kind};
use ringsmith::{Error, ErrorKind, Host};

struct Gather;

impl Native<Host> for Gather {
    type Context = ();

    fn context(&mut self, _: &mut Peers<'_, Host>, _: &NativeCall<'_, Host>) -> Result<(), Error> {
        Ok(())
    }

    fn run(
        &mut self,
        (): &mut (),
        peers: &mut Peers<'_, Host>,
        call: &mut NativeCall<'_, Host>,
    ) -> Result<(), Error> {
        let (input, output) = call.buffers::<u32>()?;
        let input = input.unwrap();
        // SAFETY: the input outlives the window, and nothing writes it.
        let window = unsafe { peers.register(input) }?;
        for (rank, share) in output.chunks_mut(input.len()).enumerate() {
            let (first, rest) = share.split_at_mut(1);
            window.read(rank, 0, first).and(window.read(rank, 1, rest))?;
            assert_eq!(window.bytes(rank), size_of_val(input));
        }
        for (rank, start) in [(0, input.len()), (0, usize::MAX), (peers.ranks(), 0)] {
            let refusal = window.read(rank, start, &mut [0_u32]).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
        }
        peers.exchange(&[])?;
        let window = Some(window).filter(|_| peers.rank() != 1);
        peers.exchange(&[])?;
        if let Some(window) = window {
            let error = window.read(1, 0, &mut [0_u32]).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Remote, Some(1)));
        }
        Ok(())
    }
}

/// It leaves the communicator with this algorithm.
pub(crate) fn gather(c: &HostCommunicator) -> Result<(), Error> {
    let mut collection = Collection::new();
    let description = Description::new("gather", Kind::Native, Collective::AllGather);
    collection.register_on_demand(description, |_| Ok(Built::native(Gather)))?;
    c.set_algorithms(collection)?;
    let (count, first) = (5001, 5001 * c.rank() as u32);
    let mut output = vec![0; count as usize * c.ranks()];
    c.all_gather(&Vec::from_iter(first..first + count), &mut output)?;
    assert!(output.into_iter().eq(0..count * c.ranks() as u32));
    Ok(())
}
