// SPDX-License-Identifier: GPL-2.0

//! ICMP echoes. They show what RDMA hides by sending again, and any peer's kernel answers them.

use socket2::{Domain, Protocol, Socket, Type};
use std::{
    ffi::c_int,
    io,
    net::{Ipv4Addr, SocketAddrV4, UdpSocket},
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

const IP_HEADER: usize = 20;
/// ICMP's header, and the echo's index.
const HEADER: usize = 12;
const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
/// Room for all that is in flight, so that the socket itself loses nothing.
const BUFFER: c_int = 16 << 20;
/// An echo that is unanswered for so long leaves the window. Its reply still counts.
const SLOT: Duration = Duration::from_millis(50);
/// The silence, besides twice the longest round trip, after which the rest is taken for lost.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Echo {
    pub to: Ipv4Addr,
    /// That of the IP packet.
    pub size: u32,
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub rtt: Duration,
    pub arrived: Instant,
}

pub struct Icmp {
    /// It is raw, but has the same calls.
    socket: UdpSocket,
    /// Tells the replies of one exchange from those of earlier ones, and of other processes.
    tag: u32,
}

fn set_option(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (value, len) = ((&raw const value).cast(), size_of::<c_int>() as _);

    // SAFETY: The socket is open, and `value` points to `len` bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Icmp {
    pub fn open(netdev: &str, from: Ipv4Addr, tos: u32) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4))?;

        socket.bind_device(Some(netdev.as_bytes()))?;
        socket.bind(&SocketAddrV4::new(from, 0).into())?;
        socket.set_tos_v4(tos)?;
        socket.set_read_timeout(Some(SLOT))?;
        // Like RDMA's packets, these are never fragmented.
        set_option(
            &socket,
            libc::IPPROTO_IP,
            libc::IP_MTU_DISCOVER,
            libc::IP_PMTUDISC_PROBE,
        )?;
        set_option(&socket, libc::SOL_SOCKET, libc::SO_SNDBUFFORCE, BUFFER)?;
        set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, BUFFER)?;
        Ok(Self {
            socket: socket.into(),
            tag: std::process::id() << 10,
        })
    }

    /// An echo that the kernel won't send is lost like any other.
    fn send(&self, index: usize, echo: Echo) {
        let mut packet = [[ECHO_REQUEST, 0, 0, 0], self.tag.to_be_bytes()].concat();

        packet.extend((index as u32).to_be_bytes());
        // The zeros that follow add nothing to it.
        let checksum = internet_checksum::checksum(&packet);
        packet[2..4].copy_from_slice(&checksum);
        packet.resize(
            (echo.size as usize).saturating_sub(IP_HEADER).max(HEADER),
            0,
        );
        let _ = self.socket.send_to(&packet, (echo.to, 0));
    }

    /// The index in the next packet, if one comes soon and is a reply of this exchange.
    fn receive(&self) -> io::Result<Option<usize>> {
        use io::ErrorKind::{Interrupted, WouldBlock};

        let mut packet = [0; 128];
        match self.socket.recv(&mut packet) {
            Ok(_) => {}
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => return Ok(None),
            Err(error) => return Err(error),
        }

        let icmp = &packet[usize::from(packet[0] & 0xf) * 4..];
        let word = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| icmp[at + byte]));
        Ok((icmp[0] == ECHO_REPLY && word(4) == self.tag).then(|| word(8) as usize))
    }

    /// Sends the echoes in order, `window` at a time, and calls `progress` for each.
    pub fn exchange(
        &mut self,
        echoes: &[Echo],
        window: usize,
        progress: &dyn Fn(),
    ) -> io::Result<Vec<Option<Reply>>> {
        let mut replies: Vec<Option<Reply>> = vec![None; echoes.len()];
        let (mut sent, mut flying) = (Vec::<Instant>::new(), Vec::<usize>::new());
        let (mut missing, mut slowest) = (echoes.len(), Duration::ZERO);
        let (mut now, mut last_event) = (Instant::now(), Instant::now());

        self.tag = self.tag.wrapping_add(1);
        while missing > 0 {
            flying.retain(|&index| replies[index].is_none() && now - sent[index] < SLOT);
            while flying.len() < window && sent.len() < echoes.len() {
                let index = sent.len();

                last_event = Instant::now();
                sent.push(last_event);
                flying.push(index);
                self.send(index, echoes[index]);
                progress();
            }

            let index = self.receive()?;
            now = Instant::now();
            match index.filter(|&index| index < sent.len() && replies[index].is_none()) {
                Some(index) => {
                    let rtt = now - sent[index];

                    replies[index] = Some(Reply { rtt, arrived: now });
                    (missing, slowest, last_event) = (missing - 1, slowest.max(rtt), now);
                }
                None if sent.len() == echoes.len() && now - last_event > GRACE + 2 * slowest => {
                    break
                }
                None => {}
            }
        }
        Ok(replies)
    }
}
