//! The BPF commands that aya lacks, or offers only with more privileges than ours.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

// From linux/bpf.h.
const OBJ_PIN: i32 = 6;
const OBJ_GET: i32 = 7;
const PROG_QUERY: i32 = 16;
const MAP_LOOKUP_BATCH: i32 = 24;
const LINK_CREATE: i32 = 28;
const LINK_UPDATE: i32 = 29;
const LINK_DETACH: i32 = 34;
const TCX_INGRESS: u32 = 46;
const TCX_EGRESS: u32 = 47;
const F_BEFORE: u32 = 1 << 3;
const MAX_TCX_PROGRAMS: usize = 64;

/// `union bpf_attr`, in words. The kernel wants zeros after what a command uses.
#[derive(Default)]
#[repr(C, align(8))]
struct Attr([u32; 16]);

impl Attr {
    fn of(words: &[u32]) -> Self {
        let mut attr = Self::default();
        attr.0[..words.len()].copy_from_slice(words);
        attr
    }

    fn pointing<T>(mut self, word: usize, to: *const T) -> Self {
        self.0[word..word + 2].copy_from_slice(&bytemuck::cast::<u64, [u32; 2]>(to as u64));
        self
    }

    /// # Safety
    /// Its pointers must be valid for all that `command` does with them.
    unsafe fn run(&mut self, command: i32) -> io::Result<i32> {
        // SAFETY: the caller answers for the pointers.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *self, size_of::<Self>()) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
    }
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd() as u32
}

fn tcx(incoming: bool) -> u32 {
    if incoming { TCX_INGRESS } else { TCX_EGRESS }
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    unsafe { Attr::of(&[0, 0, number(object)]).pointing(0, path.as_ptr()).run(OBJ_PIN) }.map(drop)
}

pub fn open_pinned(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call, which gives a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(Attr::default().pointing(0, path.as_ptr()).run(OBJ_GET)?)) }
}

/// The ids of a device's tcx programs, in their order. Fails on a kernel without tcx.
pub fn tcx_programs(device: u32, incoming: bool) -> io::Result<Vec<u32>> {
    let mut ids = vec![0; MAX_TCX_PROGRAMS];
    let attr = Attr::of(&[device, tcx(incoming), 0, 0, 0, 0, ids.len() as u32]);
    let mut attr = attr.pointing(4, ids.as_mut_ptr());
    // SAFETY: there is room for as many ids as stated.
    unsafe { attr.run(PROG_QUERY) }?;
    ids.truncate(attr.0[6] as usize);
    Ok(ids)
}

/// Attaches a program ahead of all others.
pub fn link_first(program: BorrowedFd, device: u32, incoming: bool) -> io::Result<OwnedFd> {
    let mut attr = Attr::of(&[number(program), device, tcx(incoming), F_BEFORE]);
    // SAFETY: there are no pointers, and the call gives a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(attr.run(LINK_CREATE)?)) }
}

/// Swaps a link's program between one packet and the next.
pub fn relink(link: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { Attr::of(&[number(link), number(program)]).run(LINK_UPDATE) }.map(drop)
}

/// Unlike closing or unpinning a link, this has taken effect when it returns.
pub fn detach(link: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { Attr::of(&[number(link)]).run(LINK_DETACH) }.map(drop)
}

/// Gives `each` the key and value of at least the first `most` entries of a map that is not per CPU.
pub fn scan_map(
    map: &aya::maps::MapData,
    most: usize,
    mut each: impl FnMut(&[u8], &[u8]),
) -> io::Result<()> {
    use std::os::fd::AsFd;
    let info = map.info().map_err(io::Error::other)?;
    let (key, value) = (info.key_size() as usize, info.value_size() as usize);
    // A hash map gives whole buckets, and none of ours is near this long.
    let batch = most.clamp(1, 1024);
    let (mut keys, mut values) = (vec![0u8; batch * key], vec![0u8; batch * value]);
    let (mut place, mut seen) = (vec![0u8; key.max(4)], 0);
    while seen < most {
        let after = if seen == 0 { std::ptr::null() } else { place.as_ptr() };
        let mut attr = Attr::of(&[0, 0, 0, 0, 0, 0, 0, 0, batch as u32, number(map.fd().as_fd())])
            .pointing(0, after)
            .pointing(2, place.as_mut_ptr())
            .pointing(4, keys.as_mut_ptr())
            .pointing(6, values.as_mut_ptr());
        // SAFETY: each buffer has the size that the map's own description asks for.
        let is_last = match unsafe { attr.run(MAP_LOOKUP_BATCH) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            result => result.map(|_| false)?,
        };
        let count = attr.0[8] as usize;
        keys.chunks(key)
            .zip(values.chunks(value))
            .take(count)
            .for_each(|(key, value)| each(key, value));
        seen = if is_last { most } else { seen + count };
    }
    Ok(())
}
