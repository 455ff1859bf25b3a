//! Keeps a policy's status small enough to store: etcd takes 1.5 MiB, spec and managed fields included.

use crate::crd::Record;
use crate::text::shorten;

/// With the conditions, the status stays under 1 MiB.
const MAX_BYTES: usize = 1000 << 10;
/// The first pods keep every detail, since pods that are in trouble together mostly share the cause.
const KEPT_WHOLE: usize = 20;

/// Gives up only what no later decision reads: words, and the finished change of a paused pod.
pub(crate) fn limit(records: &mut [Record]) {
    for text_bytes in [120, 60, 0] {
        let bytes = records.iter().map(|record| serde_json::to_vec(record).map_or(0, |json| json.len() + 1));
        if bytes.sum::<usize>() <= MAX_BYTES {
            return;
        }
        records.iter_mut().skip(KEPT_WHOLE).for_each(|record| reduce(record, text_bytes));
    }
}

fn reduce(record: &mut Record, text_bytes: usize) {
    if record.pause.is_some() && !record.has_open_change() {
        record.change = None;
        // A resume forgets these anyway.
        record.infeasible.clear();
    }
    let of_change = record.change.iter_mut().flat_map(|change| change.refusal.iter_mut().chain([&mut change.cause]));
    let of_pause = record.pause.iter_mut().map(|pause| &mut pause.cause);
    for text in of_change.chain(of_pause).chain([&mut record.message]) {
        *text = shorten(text, text_bytes);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paused(outcome: &str) -> Record {
        let size = json!({
            "cpuRequestMillis": 64000, "cpuLimitMillis": 64000,
            "memoryRequestBytes": 1_u64 << 38, "memoryLimitBytes": 1_u64 << 38,
        });
        let (words, time) = ("\"x\" ".repeat(60), "2026-01-01T00:00:00.123Z");
        let record = json!({
            "name": "n".repeat(63), "uid": "u".repeat(36), "generation": 100, "size": size, "state": "Paused",
            "pause": {"reason": "RetriesSpent", "cause": words, "resumeToken": "1767225600"}, "failures": 4,
            "change": {
                "action": "Rollback", "from": size, "to": size, "cause": words, "outcome": outcome,
                "decidedAt": time, "outcomeAt": time,
            },
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn a_thousand_paused_pods_fit_and_keep_their_pauses_and_open_rollbacks() {
        for outcome in ["Succeeded", "Sent"] {
            let mut records = vec![paused(outcome); 1000];
            assert!(json!(records).to_string().len() > 1 << 20);
            limit(&mut records);
            assert!(json!(records).to_string().len() <= MAX_BYTES + 1, "{outcome}");
            assert_eq!(records[0], paused(outcome));
            assert_eq!(records[999].pause.as_ref().unwrap().resume_token, "1767225600");
            assert_eq!(records[999].is_in_flight(), outcome == "Sent");
        }
    }

    #[test]
    fn a_status_that_fits_is_left_whole() {
        let mut records = vec![paused("Succeeded"); 500];
        limit(&mut records);
        assert_eq!(records[499], paused("Succeeded"));
    }
}
