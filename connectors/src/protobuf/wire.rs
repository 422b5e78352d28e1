//! Protobuf's wire format. prost's own reader is generic over buffers, and hidden from its API.

use prost::encoding::WireType;
use prost_reflect::Kind;
use smallvec::SmallVec;

/// Boxed, so that results on the hot path stay small.
pub type Problem = Box<Trouble>;

pub struct Trouble {
    /// The field, from the innermost outward.
    pub path: Vec<String>,
    pub message: String,
}

#[cold]
pub fn problem(message: impl Into<String>) -> Problem {
    Box::new(Trouble { path: Vec::new(), message: message.into() })
}

#[cold]
fn malformed(how: &str) -> Problem {
    problem(format!("not valid Protobuf: {how}"))
}

/// A field's value: `bits` for a number, and `bytes` for anything else.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub wire: WireType,
    pub bits: u64,
    pub bytes: &'a [u8],
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Problem> {
        if let [first @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*first).into());
        }
        let mut number = 0;
        for (place, &byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 && (place < 9 || byte < 2) {
                self.0 = &self.0[place + 1..];
                return Ok(number);
            }
        }
        Err(malformed("a number is cut off or too long"))
    }

    #[inline]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Problem> {
        self.0.split_off(..length as usize).ok_or_else(|| malformed("it ends within a field"))
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<u64, Problem> {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(self.take(N as u64)?);
        Ok(u64::from_le_bytes(bytes))
    }

    #[inline]
    fn key(&mut self) -> Result<(u32, WireType), Problem> {
        use WireType::*;
        let key = self.varint()?;
        match [Varint, SixtyFourBit, LengthDelimited, StartGroup, EndGroup, ThirtyTwoBit].get(key as usize & 7) {
            Some(&wire) if (8..1 << 32).contains(&key) => Ok((key as u32 >> 3, wire)),
            _ => Err(malformed("a field's number or wire type is impossible; is 'format' right?")),
        }
    }

    #[inline]
    pub fn field(&mut self) -> Result<(u32, Value<'a>), Problem> {
        Ok(match self.key()? {
            (number, wire @ WireType::StartGroup) => (number, Value { wire, bits: 0, bytes: self.group(number)? }),
            (number, wire) => (number, self.value(wire)?),
        })
    }

    #[inline]
    pub fn value(&mut self, wire: WireType) -> Result<Value<'a>, Problem> {
        let (bits, bytes) = match wire {
            WireType::Varint => (self.varint()?, &[][..]),
            WireType::SixtyFourBit => (self.fixed::<8>()?, &[][..]),
            WireType::ThirtyTwoBit => (self.fixed::<4>()?, &[][..]),
            WireType::LengthDelimited => (0, self.varint().and_then(|length| self.take(length))?),
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("a group ends that did not begin")),
        };
        Ok(Value { wire, bits, bytes })
    }

    /// Passes a proto2 group, with no recursion, and returns what is within it.
    #[inline(never)]
    fn group(&mut self, number: u32) -> Result<&'a [u8], Problem> {
        let (start, mut open, mut length) = (self.0, SmallVec::<[u32; 8]>::from_elem(number, 1), 0);
        while let Some(&innermost) = open.last() {
            length = start.len() - self.0.len();
            match self.key()? {
                (number, WireType::StartGroup) => open.push(number),
                (number, WireType::EndGroup) if number == innermost => drop(open.pop()),
                (_, wire) => drop(self.value(wire)?),
            }
        }
        Ok(&start[..length])
    }
}

pub fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

/// The messages that stand for one SQL value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WellKnown {
    Timestamp,
    /// Its one field, or NULL.
    Wrapper,
    Duration,
    Date,
    Decimal,
    Json,
}

impl WellKnown {
    pub fn of(kind: &Kind) -> Option<Self> {
        let message = kind.as_message()?;
        let known = match (message.package_name(), message.name()) {
            ("google.protobuf", "Timestamp") => Self::Timestamp,
            ("google.protobuf", "Duration") => Self::Duration,
            ("google.protobuf", "Struct" | "Value" | "ListValue") => Self::Json,
            ("google.protobuf", name) if name.ends_with("Value") && message.fields().len() == 1 => Self::Wrapper,
            ("google.type", "Date") => Self::Date,
            ("confluent.type", "Decimal") => Self::Decimal,
            _ => return None,
        };
        Some(known)
    }
}
