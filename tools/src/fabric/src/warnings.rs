// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the reports of defects in a kernel's log.

/// A line that has all the words of one of these is, or is part of, such a report.
const MARKS: [&[&str]; 15] = [
    &["WARNING:"],
    &["BUG:"],
    &["kernel BUG"],
    &["Oops"],
    &["Kernel panic"],
    &["Call Trace:"],
    &["panicked at"],
    &["UBSAN:"],
    &["DMAR: ", "fault", "Request device"],
    &["blocked for more than"],
    &["detected stall"],
    &["unregister_netdevice: waiting"],
    &["NETDEV WATCHDOG"],
    &["kmemleak: ", " new suspected"],
    &["DMA-API:", "device driver"],
];
/// How far a report's trace may lie from its first line, and how long the trace may be.
const REACH: usize = 60;

fn is_marked(line: &str) -> bool {
    (MARKS.iter()).any(|words| words.iter().all(|word| line.contains(word)))
}

/// How many of these lines belong to the report that the first begins.
fn length(lines: &[&str]) -> usize {
    let find = |from: usize, marks: &[&str]| {
        let mut near = (from..lines.len()).take(REACH);
        near.find(|&at| marks.iter().any(|mark| lines[at].contains(mark)))
    };
    let Some(trace) = find(0, &["Call Trace:"]) else {
        return 1;
    };
    let end = find(trace, &["</TASK>", "---[ end "]).map(|last| last + 1);
    end.unwrap_or(lines.len().min(trace + REACH))
}

/// Each report with its trace, in the order of the log.
pub fn find(log: &str) -> Vec<String> {
    let lines = Vec::from_iter(log.lines());
    let (mut reports, mut rest) = (Vec::new(), &lines[..]);
    while let Some(start) = rest.iter().position(|line| is_marked(line)) {
        let (report, after) = rest[start..].split_at(length(&rest[start..]));
        reports.push(report.join("\n"));
        rest = after;
    }
    reports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_found_once_with_its_whole_trace() {
        let report = "[ 2.1] WARNING: a.c:1 at f+0x1/0x2, CPU#0\n[ 2.1] RIP: 0010:f+0x1/0x2\n\
            [ 2.2] Call Trace:\n[ 2.2]  <TASK>\n[ 2.2]  g+0x1/0x2\n[ 2.2]  </TASK>";
        let line = "[ 9.0] unregister_netdevice: waiting for ib0 to become free";
        let log =
            format!("[ 1.0] DEBUG is off\n{report}\n[ 3.0] ib0: up\n{line}\n[ 9.1] ib0: down");
        assert_eq!(find(&log), [report, line]);
        assert_eq!(find(&log.replace('\n', "\r\n")), [report, line]);
    }

    #[test]
    fn a_trace_that_is_cut_off_ends_with_the_log() {
        let report = "Kernel panic - not syncing: sysrq\nCall Trace:\n f+0x1/0x2";
        assert_eq!(find(report), [report]);
    }

    #[test]
    fn an_ordinary_boot_and_reboot_have_none() {
        let log = "iommu: Default domain type\nDMAR: Using the default\nreboot: Restarting system";
        assert!(find(log).is_empty());
    }
}
