//! What this process has used so far. Figures that the platform does not offer are zero.

/// Bytes that glibc has handed out, its overhead per block included.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn live_heap() -> usize {
    // SAFETY: the call takes no arguments and only reads the allocator's counters.
    let info = unsafe { libc::mallinfo2() };
    info.hblkhd + info.uordblks
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn live_heap() -> usize {
    0
}

/// User and system time, of all threads.
#[cfg(unix)]
pub fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(not(unix))]
pub fn cpu_seconds() -> f64 {
    0.0
}

/// The most memory that was ever resident, in bytes.
pub fn peak_rss() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<usize>().ok());
    kilobytes.unwrap_or(0) * 1024
}
