//! What someone else's tools would do with BPF: load a tc program, attach it, detach a link.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};

pub const IDLER: &str = "lab_idler";

// From linux/bpf.h.
const MAP_UPDATE: i32 = 2;
const PROG_LOAD: i32 = 5;
const OBJ_GET: i32 = 7;
const LINK_CREATE: i32 = 28;
const LINK_DETACH: i32 = 34;
const SCHED_CLS: u32 = 3;
const TCX_INGRESS: u32 = 46;
const F_BEFORE: u32 = 1 << 3;

fn bpf(command: i32, attr: &[u64]) -> Result<i32> {
    // SAFETY: each caller's pointers outlive the call, and the kernel only reads through them.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) };
    ensure!(result >= 0, "bpf({command}): {}", std::io::Error::last_os_error());
    Ok(result as i32)
}

fn open(command: i32, attr: &[u64]) -> Result<OwnedFd> {
    // SAFETY: these commands give a new descriptor.
    bpf(command, attr).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn pair(first: u32, second: u32) -> u64 {
    bytemuck::cast([first, second])
}

/// Attaches a tcx program that drops packets of `len` bytes, and ends the chain for all others as
/// Cilium's do. It stays while the link is held.
pub fn drop_by_length(device: &str, incoming: bool, first: bool, len: u8) -> Result<OwnedFd> {
    let program: [[u8; 8]; 5] = [
        [0x61, 0x12, 0, 0, 0, 0, 0, 0], // r2 = skb->len
        [0xb7, 0, 0, 0, 0, 0, 0, 0],    // r0 = TC_ACT_OK
        [0x55, 2, 1, 0, len, 0, 0, 0],  // if r2 != len, skip one
        [0xb7, 0, 0, 0, 2, 0, 0, 0],    // r0 = TC_ACT_SHOT
        [0x95, 0, 0, 0, 0, 0, 0, 0],    // exit
    ];
    attach("dropper", &program, device, incoming, first)
}

/// Attaches [`IDLER`] ahead of all others, to which it leaves every packet.
pub fn do_nothing(device: &str, incoming: bool) -> Result<OwnedFd> {
    let program = [[0xb7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff], [0x95, 0, 0, 0, 0, 0, 0, 0]];
    attach(IDLER, &program, device, incoming, true)
}

fn attach(
    name: &str,
    code: &[[u8; 8]],
    device: &str,
    incoming: bool,
    first: bool,
) -> Result<OwnedFd> {
    let mut attr = [0; 8];
    attr[..3].copy_from_slice(&[
        pair(SCHED_CLS, code.len() as u32),
        code.as_ptr() as u64,
        c"MIT".as_ptr() as u64,
    ]);
    bytemuck::cast_slice_mut(&mut attr[6..])[..name.len()].copy_from_slice(name.as_bytes());
    let program = open(PROG_LOAD, &attr)?;
    // SAFETY: the name outlives the call.
    let device = unsafe { libc::if_nametoindex(CString::new(device)?.as_ptr()) };
    let place = pair(TCX_INGRESS + u32::from(!incoming), if first { F_BEFORE } else { 0 });
    open(LINK_CREATE, &[pair(program.as_raw_fd() as u32, device), place])
}

/// As `bpftool link detach` does.
pub fn detach_link(pin: &Path) -> Result<()> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let link = open(OBJ_GET, &[path.as_ptr() as u64])?;
    bpf(LINK_DETACH, &[pair(link.as_raw_fd() as u32, 0)]).map(drop)
}

/// Adds an entry to a map whose types only the programs know. The sizes must be the map's.
pub fn insert(map: i32, key: &[u8], value: &[u8]) -> Result<()> {
    bpf(MAP_UPDATE, &[pair(map as u32, 0), key.as_ptr() as u64, value.as_ptr() as u64]).map(drop)
}
