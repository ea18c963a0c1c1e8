//! Distance, where the kernel has no netem: the router sends IPv4 through a thread that holds it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;

use anyhow::{Result, ensure};

use crate::clock::{Seconds, now, pass};
use crate::lab::Lab;

const DEVICE: &str = "delay";
/// A 64 KiB aggregate, behind the header that describes it.
const MAX_PACKET: usize = 66_000;

/// Lasts until this is dropped.
pub struct Delay<'a>(&'a Lab);

impl<'a> Delay<'a> {
    pub fn add(lab: &'a Lab, round_trip: Seconds) -> Result<Self> {
        let mut reader = lab.router.enter(open_tun)?;
        let (mut writer, (sender, held)) = (reader.try_clone()?, mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = vec![0; MAX_PACKET];
            while let Ok(len) = reader.read(&mut buffer)
                && sender.send((now() + round_trip / 2.0, buffer[..len].to_vec())).is_ok()
            {
            }
        });
        std::thread::spawn(move || {
            for (due, packet) in held {
                pass(due - now());
                let _ = writer.write(&packet);
            }
        });
        for line in [
            &format!("ip link set dev {DEVICE} txqueuelen 10000 up"),
            &format!("ip route add default dev {DEVICE} table 7"),
            "ip rule add iif clients table 7",
            "ip rule add iif broker table 7",
        ] {
            lab.router.run(line)?;
        }
        Ok(Self(lab))
    }
}

/// That ends both threads, and leaves the rules with an empty table.
impl Drop for Delay<'_> {
    fn drop(&mut self) {
        let _ = self.0.router.run(&format!("ip link delete dev {DEVICE}"));
    }
}

fn open_tun() -> Result<File> {
    for device in ["all", "default"] {
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{device}/rp_filter"), "0")?;
    }
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: all zeros is a valid `ifreq`, and each call gets the argument that it expects.
    let made = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(DEVICE.bytes()).for_each(|(to, byte)| *to = byte as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
        let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4);
        libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &request) == 0
            && libc::ioctl(tun.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) == 0
    };
    ensure!(made, "cannot make a TUN device: {}", std::io::Error::last_os_error());
    Ok(tun)
}
