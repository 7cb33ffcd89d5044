//! Runs a test in a process of its own, whose only NVML is the mock.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const LIBRARY: &str = "libnvidia-ml.so.1";

/// The folder that holds the mock library and the files that steer it.
pub(crate) struct Mock(PathBuf);

/// Runs the calling test again in a child, where `test` is called. The cards start 10% and 90% busy.
pub(crate) fn isolated(test: impl FnOnce(&Mock)) {
    if let Some(folder) = env::var_os("MOCK_NVML") {
        return test(&Mock(folder.into()));
    }
    let folder = tempfile::tempdir().unwrap();
    let mock = Mock(folder.path().into());
    mock.set(LIBRARY, library());
    mock.set("busy0", "10");
    mock.set("busy1", "90");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env("MOCK_NVML", folder.path())
        .env("LD_LIBRARY_PATH", folder.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        printed.contains("ok. 1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn library() -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mock.rs"), include_str!("mock.rs")).unwrap();
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args([
            "--edition=2024",
            "--crate-type=cdylib",
            "-Cstrip=symbols",
            "mock.rs",
            "-o",
            LIBRARY,
        ]);
        assert!(rustc.current_dir(folder.path()).status().unwrap().success());
        fs::read(folder.path().join(LIBRARY)).unwrap()
    });
    &BYTES
}

impl Mock {
    /// Replaces a file in one step, so that the mock never sees half of it.
    pub(crate) fn set(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.join("next"), contents).unwrap();
        fs::rename(self.0.join("next"), self.0.join(name)).unwrap();
    }

    pub(crate) fn count(&self, name: &str) -> u64 {
        fs::metadata(self.0.join(name)).map_or(0, |file| file.len())
    }

    /// Leaves an empty file, which also hides any real NVML, and returns what to pass to `restore_library`.
    pub(crate) fn break_library(&self) -> Vec<u8> {
        let library = fs::read(self.0.join(LIBRARY)).unwrap();
        self.set(LIBRARY, "");
        library
    }

    pub(crate) fn restore_library(&self, library: Vec<u8>) {
        self.set(LIBRARY, library);
    }
}

/// Waits for something that another thread will bring about.
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// How many entries a folder of `/proc/self` has: `task` for threads, `fd` for descriptors.
pub(crate) fn own(folder: &str) -> usize {
    fs::read_dir(Path::new("/proc/self").join(folder)).unwrap().count()
}

pub(crate) fn heap_bytes() -> usize {
    HEAP.0.load(Ordering::Relaxed)
}

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

struct Counting(AtomicUsize);

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps `dealloc`'s contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}
