//! What makes the allreduce fast, as far as it can be counted.

#[test]
fn the_selected_allreduce_moves_the_least_and_waits_for_the_fewest_flags() {
    let run = crate::run("counts", |_, _| {}).passed();
    let rows = Vec::from_iter(run.printed.lines().skip(2));
    assert_eq!(rows.len(), 24);
    for row in rows {
        let cells = Vec::from_iter(row.trim_matches('|').split('|').map(str::trim));
        let [ranks, gpus, buffers, size, plan, bytes, trips] = cells[..] else { panic!("{row}") };
        let (ranks, bytes): (u32, f64) = (ranks.parse().unwrap(), bytes.parse().unwrap());
        let is_fifo = plan.ends_with("fifo");
        if size == "256 KiB" {
            assert!(if is_fifo { bytes >= 2.0 } else { (1.0..=1.05).contains(&bytes) }, "{row}");
        }
        let right_trips = match (buffers, size) {
            // Round the ring to reduce, and again to spread the result. Grids first compare their calls.
            _ if is_fifo => 2 * (ranks - 1) + u32::from(gpus != "1"),
            // One grid needs no handshake.
            _ if gpus == "1" => 0,
            // One at the entry and one at the exit.
            ("registered", _) => 2,
            // The packets themselves.
            _ => 1,
        };
        assert_eq!(trips.parse(), Ok(right_trips), "{row}");
    }
    run.says(12, "allreduce_ring, fifo");
}
