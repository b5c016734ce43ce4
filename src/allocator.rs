//! Left alone, glibc keeps freed buffers in an arena for each thread, at several times what is in use.

/// For a command that ends: threads beyond the cores only wait for the store, and can share an arena.
pub fn share_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        set(libc::M_ARENA_MAX, crate::parallel::cores() as i32 + 1);
    }
    reuse_large_buffers();
}

/// Where buffers the size of a batch or of a fetch come and go all the time. Fresh pages are slow.
pub fn reuse_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        set(libc::M_MMAP_THRESHOLD, 4 << 20);
        set(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// For the daemon, which pays some speed to give memory back.
pub fn keep_freed_memory_small() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        set(libc::M_ARENA_MAX, 2);
        // Below the size of deflate's state, whose aligned blocks the heap would never reuse.
        set(libc::M_MMAP_THRESHOLD, 192 << 10);
        set(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` only gives free pages back, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn set(parameter: i32, value: i32) {
    // SAFETY: `mallopt` only changes the allocator's settings, under the allocator's own lock.
    unsafe { libc::mallopt(parameter, value) };
}
