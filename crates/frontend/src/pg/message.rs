//! The messages that a client sends after logging in.

use amphora_core::{Code, Error, Result};
use bytes::Bytes;

use crate::values::{Format, utf8};

pub const QUERY: u8 = b'Q';
pub const PARSE: u8 = b'P';
pub const BIND: u8 = b'B';
pub const DESCRIBE: u8 = b'D';
pub const EXECUTE: u8 = b'E';
pub const CLOSE: u8 = b'C';
pub const FLUSH: u8 = b'H';
pub const SYNC: u8 = b'S';
pub const FUNCTION_CALL: u8 = b'F';
pub const COPY_DATA: u8 = b'd';
pub const COPY_DONE: u8 = b'c';
pub const COPY_FAIL: u8 = b'f';
pub const TERMINATE: u8 = b'X';

pub fn is_known(tag: u8) -> bool {
    matches!(tag, PARSE | BIND | DESCRIBE | EXECUTE | CLOSE | FLUSH | SYNC)
        || matches!(tag, QUERY | FUNCTION_CALL | COPY_DATA | COPY_DONE | COPY_FAIL | TERMINATE)
}

/// A message whose body has not been read yet, or was refused for its size.
#[derive(Debug)]
pub struct Frame {
    pub tag: u8,
    pub body: Result<Bytes>,
}

/// Reads the fields of a message's body, in order.
pub struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    /// Reads a whole body, which `read` must use up.
    pub fn read<T>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut body = Self(bytes);
        let message = read(&mut body)?;
        if body.0.is_empty() { Ok(message) } else { Err(malformed()) }
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
        utf8(&self.bytes(length + 1)?[..length])
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Bytes after their length, which is -1 for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.bytes(length as usize).map(Some),
        }
    }

    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..u16::from_be_bytes(self.array()?)).map(|_| read(self)).collect()
    }

    fn format(&mut self) -> Result<Format> {
        match i16::from_be_bytes(self.array()?) {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            code => Err(Error::new(Code::InvalidArgument, format!("unsupported format code: {code}"))),
        }
    }
}

fn malformed() -> Error {
    Error::new(Code::Protocol, "invalid message format")
}

pub struct Parse<'a> {
    pub statement: &'a str,
    pub sql: &'a str,
    pub parameter_oids: Vec<u32>,
}

impl<'a> Parse<'a> {
    pub fn read(body: &mut Body<'a>) -> Result<Self> {
        Ok(Self { statement: body.string()?, sql: body.string()?, parameter_oids: body.list(Body::u32)? })
    }
}

pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: Formats,
    pub parameters: Vec<Option<&'a [u8]>>,
    pub result_formats: Formats,
}

impl<'a> Bind<'a> {
    pub fn read(body: &mut Body<'a>) -> Result<Self> {
        Ok(Self {
            portal: body.string()?,
            statement: body.string()?,
            parameter_formats: Formats(body.list(Body::format)?),
            parameters: body.list(Body::value)?,
            result_formats: Formats(body.list(Body::format)?),
        })
    }
}

pub struct Execute<'a> {
    pub portal: &'a str,
    pub row_limit: Option<u64>,
}

impl<'a> Execute<'a> {
    pub fn read(body: &mut Body<'a>) -> Result<Self> {
        let portal = body.string()?;
        Ok(Self { portal, row_limit: u64::try_from(body.u32()?.cast_signed()).ok().filter(|&limit| limit > 0) })
    }
}

/// What a Describe or a Close names.
pub enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

impl<'a> Target<'a> {
    pub fn read(body: &mut Body<'a>) -> Result<Self> {
        match body.array()? {
            [b'S'] => body.string().map(Self::Statement),
            [b'P'] => body.string().map(Self::Portal),
            _ => Err(malformed()),
        }
    }
}

/// The formats of some values: none for all text, one for all alike, or one for each.
#[derive(Clone, Default)]
pub struct Formats(Vec<Format>);

impl Formats {
    pub fn get(&self, index: usize) -> Format {
        self.0.get(index).or(self.0.first()).copied().unwrap_or(Format::Text)
    }

    pub fn check(&self, what: &str, values: usize) -> Result<()> {
        match self.0.len() {
            formats if formats <= 1 || formats == values => Ok(()),
            formats => Err(Error::new(
                Code::Protocol,
                format!("bind message has {formats} {what} formats but {values} {what}s"),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BIND_BODY: &[u8] = b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x02hi\xff\xff\xff\xff\0\x02\0\0\0\x01";

    #[test]
    fn bind_is_read_whole() {
        let bind = Body::read(BIND_BODY, Bind::read).unwrap();
        assert_eq!((bind.portal, bind.statement), ("p", "s"));
        assert_eq!(bind.parameters, [Some(&b"hi"[..]), None]);
        assert_eq!(bind.parameter_formats.get(1), Format::Binary);
        assert_eq!([bind.result_formats.get(0), bind.result_formats.get(1)], [Format::Text, Format::Binary]);
        assert!(bind.result_formats.check("column", 3).is_err());
    }

    #[test]
    fn a_body_of_the_wrong_length_is_an_error() {
        for length in 0..BIND_BODY.len() {
            assert_eq!(Body::read(&BIND_BODY[..length], Bind::read).err(), Some(malformed()));
        }
        assert_eq!(Body::read(&[BIND_BODY, b"x"].concat(), Bind::read).err(), Some(malformed()));
    }

    #[test]
    fn invalid_utf8_is_refused_not_repaired() {
        let error = Body::read(b"SELECT '\xe9'\0", Body::string).unwrap_err();
        assert_eq!(error.message, "invalid byte sequence for encoding \"UTF8\": 0xe9");
    }
}
