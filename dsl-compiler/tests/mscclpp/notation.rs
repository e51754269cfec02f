//! A short way to write MSCCL++ plans for two ranks.
//!
//! A block is operations parted by `;`, and `[a, b]` is a pipeline. An operation is its name and
//! then any of: `port`; ids of channels or semaphores, or a barrier's id and size; sources, `>` and
//! destinations, such as `i0`, `s2+2` for two chunks, or `Ro1` on the peer; and a slice, such as `0/2`.
//! `ME` and `PEER` stand for the ranks' numbers.

use serde_json::{Value, json};

pub(crate) fn plan(collective: &str, [inputs, outputs]: [u32; 2], blocks: &[&str]) -> Value {
    let gpu = |rank: usize| {
        let peer = 1 - rank;
        let block = |(id, text): (usize, &&str)| {
            let text = text.replace("ME", &rank.to_string()).replace("PEER", &peer.to_string());
            let channels = |of| json!({"channel_type": of, "channel_ids": [0, 1, 2, 3]});
            let buffers = |of| json!({"access_channel_type": of, "remote_buffer_ids": [0, 1, 2]});
            json!({
                "id": id,
                "ops": Vec::from_iter(text.split(';').map(operation)),
                "channels": (["memory", "port"].map(channels)),
                "remote_buffer_refs": (["memory", "port"].map(buffers)),
            })
        };
        let channels = |of| json!({"channel_type": of, "connected_to": vec![peer; 4]});
        let buffer =
            |of| json!({"rank": peer, "type": of, "access_channel_types": ["memory", "port"]});
        json!({
            "id": rank,
            "input_chunks": inputs,
            "output_chunks": outputs,
            "scratch_chunks": 4,
            "channels": (["memory", "port"].map(channels)),
            "remote_buffers": (["i", "o", "s"].map(buffer)),
            "semaphores": [{"init_value": 0}, {"init_value": 0}, {"init_value": 1}],
            "threadblocks": Vec::from_iter(blocks.iter().enumerate().map(block)),
        })
    };
    let has_packets = blocks.iter().any(|block| block.contains("pkt"));
    json!({
        "name": "test",
        "collective": collective,
        "protocol": if has_packets { "LL" } else { "Simple" },
        "inplace": false,
        "use_double_scratch_buffer": has_packets,
        "max_message_size": u64::MAX,
        "gpus": [gpu(0), gpu(1)],
    })
}

pub(crate) fn with(mut plan: Value, key: &str, value: impl Into<Value>) -> Value {
    plan[key] = value.into();
    plan
}

fn operation(text: &str) -> Value {
    if let Some(body) = text.trim().strip_prefix('[') {
        let ops = Vec::from_iter(body.trim_end_matches(']').split(',').map(operation));
        let windows = json!({"unit_size": 1 << 20, "num_chunks": 1});
        return json!({"name": "pipeline", "iter_context": windows, "ops": ops});
    }
    let mut words = text.split_whitespace();
    let name = words.next().unwrap();
    let mut op = json!({"name": name, "channel_type": "memory"});
    let (mut ids, mut operands, mut side) = (Vec::new(), [Vec::new(), Vec::new()], 0);
    for word in words {
        if word == "port" {
            op["channel_type"] = json!(word);
        } else if word == ">" {
            side = 1;
        } else if let Some((nth, of)) = word.split_once('/') {
            op["tbg_info"] = json!({"tb_id": number(nth), "tbg_size": number(of)});
        } else if let Ok(id) = word.parse::<u32>() {
            ids.push(id);
        } else {
            operands[side].push(operand(word));
        }
    }
    match name {
        "barrier" => (op["barrier_id"], op["num_threadblocks"]) = (json!(ids[0]), json!(ids[1])),
        "sem_acquire" | "sem_release" => op["semaphore_ids"] = json!(ids),
        _ => op["channel_ids"] = json!(ids),
    }
    [op["src_buff"], op["dst_buff"]] = operands.map(Value::from);
    op
}

fn operand(word: &str) -> Value {
    let (buffer, run) = word.trim_start_matches('R').split_at(1);
    let (index, size) = run.split_once('+').unwrap_or((run, "1"));
    let mut operand = json!({"index": number(index), "size": number(size)});
    match word.starts_with('R') {
        true => operand["buffer_id"] = json!("ios".find(buffer)),
        false => operand["type"] = json!(buffer),
    }
    operand
}

fn number(text: &str) -> u32 {
    text.parse().unwrap()
}
