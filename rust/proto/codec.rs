// SPDX-License-Identifier: GPL-2.0

//! Bounds-checked cursors that read and write integers in either byte order.

/// The byte order of a message: always its sender's.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Order {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

impl Order {
    /// This host's order.
    pub const NATIVE: Self = if cfg!(target_endian = "big") {
        Self::Big
    } else {
        Self::Little
    };

    /// The order in which `bytes` start with `magic`, if they do.
    pub fn of_magic(bytes: &[u8], magic: u32) -> Option<Self> {
        [Self::Little, Self::Big]
            .into_iter()
            .find(|&order| Reader::new(bytes, order).u32() == Some(magic))
    }
}

/// Reads fields from the front of a slice. Every method returns `None` at its end.
pub struct Reader<'a> {
    rest: &'a [u8],
    order: Order,
}

/// Appends fields to a slice. Every method returns `None` when it is full.
pub struct Writer<'a> {
    buf: &'a mut [u8],
    at: usize,
    order: Order,
}

macro_rules! integers {
    ($($int:ident),*) => {
        impl Reader<'_> {$(
            #[doc = concat!("Reads a `", stringify!($int), "`.")]
            pub fn $int(&mut self) -> Option<$int> {
                let bytes = *self.array()?;

                Some(match self.order {
                    Order::Little => $int::from_le_bytes(bytes),
                    Order::Big => $int::from_be_bytes(bytes),
                })
            }
        )*}

        impl Writer<'_> {$(
            #[doc = concat!("Writes a `", stringify!($int), "`.")]
            pub fn $int(&mut self, value: $int) -> Option<()> {
                self.bytes(&match self.order {
                    Order::Little => value.to_le_bytes(),
                    Order::Big => value.to_be_bytes(),
                })
            }
        )*}
    };
}

integers!(u8, u16, u32, i32, u64);

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8], order: Order) -> Self {
        Self { rest: bytes, order }
    }

    /// Reads `N` bytes as they stand.
    pub fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let (head, rest) = self.rest.split_first_chunk()?;

        self.rest = rest;
        Some(head)
    }

    /// Reads `len` bytes as they stand.
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let (head, rest) = self.rest.split_at_checked(len)?;

        self.rest = rest;
        Some(head)
    }

    /// What has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Writer<'a> {
    /// Starts at the first byte of `buf`.
    pub fn new(buf: &'a mut [u8], order: Order) -> Self {
        Self { buf, at: 0, order }
    }

    /// Passes over `len` bytes, and returns them.
    pub fn skip(&mut self, len: usize) -> Option<&mut [u8]> {
        let end = self.at.checked_add(len)?;
        let skipped = self.buf.get_mut(self.at..end)?;

        self.at = end;
        Some(skipped)
    }

    /// Writes `bytes` as they stand.
    pub fn bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.skip(bytes.len())?.copy_from_slice(bytes);
        Some(())
    }

    /// How many bytes have been written or passed over.
    pub fn position(&self) -> usize {
        self.at
    }
}
