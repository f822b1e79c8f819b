//! Follows the headers of TLS records, since rustls does not say how much it holds of an unfinished one.

const HEADER_BYTES: usize = 5;

/// The record that is arriving.
#[derive(Clone, Copy, Default)]
pub(super) struct TlsRecord {
    header: [u8; HEADER_BYTES],
    /// With the header's. Zero between records.
    pub(super) arrived_bytes: usize,
}

impl TlsRecord {
    /// Must be given every byte that rustls is, from the start of the handshake.
    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        while let Some(&first) = bytes.first() {
            let taken = if self.arrived_bytes < HEADER_BYTES {
                self.header[self.arrived_bytes] = first;
                1
            } else {
                bytes.len().min(self.size() - self.arrived_bytes)
            };
            bytes = &bytes[taken..];
            self.arrived_bytes += taken;
            if self.arrived_bytes == self.size() {
                self.arrived_bytes = 0;
            }
        }
    }

    /// Until the header is whole, this is only known to be more than has arrived.
    fn size(&self) -> usize {
        let [.., high, low] = self.header;
        HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_record_counts_wherever_the_bytes_are_cut() {
        let of = |size: u16| [&[23, 3, 3][..], &size.to_be_bytes(), &vec![9; size.into()]].concat();
        let (stream, ends) = ([of(300), of(0), of(2)].concat(), [0, 305, 310, 317]);
        for cut in 0..=stream.len() {
            let mut record = TlsRecord::default();
            record.follow(&stream[..cut]);
            let last_end = ends.into_iter().rfind(|&end| end <= cut).unwrap();
            assert_eq!(record.arrived_bytes, cut - last_end);
            record.follow(&stream[cut..]);
            assert_eq!(record.arrived_bytes, 0);
        }
    }
}
