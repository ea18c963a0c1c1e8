//! Compiles the layouts, at build time, into one flat table of operations per API version.

use super::layouts::{APIS, Field, Role, Row};
use crate::arch::masked;

const OPS: usize = 4096;
/// API keys and versions beyond these have no layout.
const KEYS: usize = 128;
const VERSIONS: usize = 32;
/// Arrays nest this deep, counting tags as an array.
pub const NESTING: usize = 4;

/// Where every frame starts.
pub const HEADER: u16 = 0;
/// Skips the rest of a frame.
pub const END: u16 = 1;
/// Reads a request's client id and nothing else.
pub const CLIENT_ID_ALONE: u16 = 2;
/// Read the user's name in the first token of a login.
pub const PLAIN_TOKEN: u16 = 5;
pub const SCRAM_TOKEN: u16 = 9;
/// Takes a token that came back without a Kafka header as a success, since failure is a close.
pub const BARE_REPLY: u16 = 15;
/// Reads the server's name in a TLS ClientHello.
pub const CLIENT_HELLO: u16 = 17;

/// How an operation gets its operand.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Read {
    Nothing,
    Header,
    Byte,
    /// A signed length, where -1 is null.
    I16,
    I32,
    I64,
    /// A length plus one, where zero is null.
    Compact,
    Varint,
    Uuid,
    /// As many bytes as the operation before announced.
    Name,
}

/// What an operation does with its operand.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Act {
    Header,
    End,
    Ignore,
    /// Skips operand × `arg` bytes.
    Skip,
    /// Starts a loop at depth `arg`, or jumps past it if the operand is zero.
    Loop,
    /// Jumps back while the loop at depth `arg` has items left.
    Repeat,
    /// Ends the frame if the operand is zero.
    EndIfEmpty,
    /// Ends the frame unless the operand is `arg`.
    Expect,
    Jump,
    JumpIfZero,
    /// Ends the frame after as many bytes as the operand says.
    Bound,
    NameLength,
    /// `arg` is its role.
    Name,
    Partition,
    Position,
    /// `arg` is one if tokens will come without Kafka's headers.
    Mechanism,
    MechanismReply,
    Token,
    TokenReply,
    /// Stay on this operation until the byte is `arg`. The second keeps the bytes before it.
    SkipUntil,
    UserUntil,
    /// Jumps unless the operand is `arg`.
    JumpUnless,
    Claim,
    /// `arg` is one if the topic's name came just before.
    TopicId,
    ConsumerProtocol,
    Acks,
    /// `arg` is the activity.
    Records,
    Report,
    /// `arg` is its kind.
    Spot,
    EndUnlessThrottled,
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Op {
    /// Bytes to skip before reading.
    pub lead: u16,
    pub jump: u16,
    pub read: Read,
    pub act: Act,
    pub arg: u8,
    /// It is inside two arrays, and after their last items nothing is left that is of use.
    pub is_last: bool,
}

/// Where the operations for one API version start. Zero means that there are none.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub struct Entry {
    pub request: u16,
    pub response: u16,
}

struct Program {
    ops: [Op; OPS],
    entries: [[Entry; VERSIONS]; KEYS],
}

static PROGRAM: Program = compile();

#[inline(always)]
pub fn op(at: u32) -> &'static Op {
    &PROGRAM.ops[masked::<OPS>(at)]
}

/// The entry for a request's key and version.
#[inline(always)]
pub fn entry(key: u32, version: u32) -> Entry {
    if key as usize >= KEYS || version as usize >= VERSIONS {
        return NO_ENTRY;
    }
    PROGRAM.entries[masked::<KEYS>(key)][masked::<VERSIONS>(version)]
}

const NO_ENTRY: Entry = Entry { request: 0, response: 0 };

const fn compile() -> Program {
    let blank = Op { lead: 0, jump: 0, read: Read::Nothing, act: Act::End, arg: 0, is_last: false };
    let mut out = Compiler { ops: [blank; OPS], len: 0, lead: 0, version: 0, flexible: false };
    let mut entries = [[NO_ENTRY; VERSIONS]; KEYS];
    out.emit(Read::Header, Act::Header, 0);
    out.end();
    out.client_id();
    out.end();
    out.tokens();
    out.client_hello();

    let mut index = 0;
    while index < APIS.len() {
        let api = &APIS[index];
        out.version = 0;
        while out.version <= api.last_version {
            let entry = &mut entries[api.key as usize][out.version as usize];
            entry.request = out.len;
            out.client_id();
            out.body(api.request, api.first_flexible);
            if !api.response.is_empty() {
                entry.response = out.len;
                out.body(api.response, api.first_flexible);
            }
            out.version += 1;
        }
        index += 1;
    }
    Program { ops: out.ops, entries }
}

struct Compiler {
    ops: [Op; OPS],
    len: u16,
    /// Fixed bytes since the last operation, which the next one skips.
    lead: u16,
    version: u8,
    flexible: bool,
}

impl Compiler {
    const fn emit(&mut self, read: Read, act: Act, arg: u8) -> usize {
        let at = self.len as usize;
        self.ops[at] = Op { lead: self.lead, jump: 0, read, act, arg, is_last: false };
        self.len += 1;
        self.lead = 0;
        at
    }

    const fn end(&mut self) {
        self.emit(Read::Nothing, Act::End, 0);
    }

    /// The client id has a classic length even in flexible headers.
    const fn client_id(&mut self) {
        self.emit(Read::I16, Act::NameLength, 0);
        self.emit(Read::Name, Act::Name, Role::ClientId as u8);
    }

    /// Byte by byte, so that the password after a name is never taken.
    const fn tokens(&mut self) {
        // authzid NUL user NUL password
        assert!(self.len == PLAIN_TOKEN);
        self.emit(Read::Byte, Act::SkipUntil, 0);
        self.emit(Read::Byte, Act::UserUntil, 0);
        self.emit(Read::Nothing, Act::Claim, 0);
        self.end();

        // n,[a=authzid],[m=reserved,]n=user,r=nonce
        assert!(self.len == SCRAM_TOKEN);
        self.emit(Read::Byte, Act::SkipUntil, b',');
        let attribute = self.emit(Read::Byte, Act::SkipUntil, b',');
        let letter = self.emit(Read::Byte, Act::JumpUnless, b'n');
        self.ops[letter].jump = attribute as u16;
        self.lead = 1;
        self.emit(Read::Byte, Act::UserUntil, b',');
        self.emit(Read::Nothing, Act::Claim, 0);
        self.end();

        assert!(self.len == BARE_REPLY);
        self.emit(Read::Nothing, Act::TokenReply, 0);
        self.end();
    }

    /// RFC 8446, section 4.1.2, and RFC 6066, section 3.
    const fn client_hello(&mut self) {
        const HANDSHAKE_RECORD: u8 = 22;
        assert!(self.len == CLIENT_HELLO);
        self.emit(Read::Byte, Act::Expect, HANDSHAKE_RECORD);
        self.lead = 42; // the record's and the message's headers, version, random
        self.emit(Read::Byte, Act::Skip, 1); // session id
        self.emit(Read::I16, Act::Skip, 1); // cipher suites
        self.emit(Read::Byte, Act::Skip, 1); // compression methods
        self.emit(Read::I16, Act::Bound, 0);
        let extension = self.emit(Read::I16, Act::JumpIfZero, 0);
        self.emit(Read::I16, Act::Skip, 1);
        let again = self.emit(Read::Nothing, Act::Jump, 0);
        (self.ops[again].jump, self.ops[extension].jump) = (extension as u16, self.len);
        self.lead = 5; // the extension's and the list's lengths, the name's type
        self.name(Act::Name, Role::Server as u8);
        self.end();
    }

    const fn body(&mut self, rows: &[Row], first_flexible: u8) {
        self.flexible = self.version >= first_flexible;
        self.tags(0);
        self.rows(rows, 0);
        self.mark_last();
        self.end();
    }

    /// Walks back from a body's end, over all that only skips bytes.
    const fn mark_last(&mut self) {
        let (mut at, mut depth) = (self.len as usize - 1, 0);
        loop {
            match self.ops[at].act {
                Act::Repeat => depth += 1,
                Act::Loop => depth -= 1,
                Act::Skip | Act::Ignore => {}
                _ => return self.ops[at].is_last = depth == 2,
            }
            at -= 1;
        }
    }

    const fn length(&self, classic: Read) -> Read {
        if self.flexible { Read::Compact } else { classic }
    }

    const fn name(&mut self, act: Act, arg: u8) {
        self.emit(self.length(Read::I16), Act::NameLength, 0);
        self.emit(Read::Name, act, arg);
    }

    const fn tags(&mut self, depth: u8) {
        if self.flexible {
            let start = self.emit(Read::Varint, Act::Loop, depth);
            self.emit(Read::Varint, Act::Ignore, 0);
            self.emit(Read::Varint, Act::Skip, 1);
            self.close_loop(start, depth);
        }
    }

    const fn close_loop(&mut self, start: usize, depth: u8) {
        assert!((depth as usize) < NESTING);
        let repeat = self.emit(Read::Nothing, Act::Repeat, depth);
        self.ops[repeat].jump = start as u16 + 1;
        self.ops[start].jump = self.len;
    }

    const fn rows(&mut self, rows: &[Row], depth: u8) {
        let mut index = 0;
        while index < rows.len() {
            let row = rows[index];
            if row.first <= self.version && self.version <= row.last {
                self.field(row.field, depth);
            }
            index += 1;
        }
    }

    const fn field(&mut self, field: Field, depth: u8) {
        let count = self.length(Read::I32);
        match field {
            Field::Fixed(bytes) => self.lead += bytes as u16,
            Field::Text => _ = self.emit(self.length(Read::I16), Act::Skip, 1),
            Field::FixedArray(item) => _ = self.emit(count, Act::Skip, item),
            Field::Structs(rows) | Field::Values(rows) => {
                let start = self.emit(count, Act::Loop, depth);
                self.rows(rows, depth + 1);
                if matches!(field, Field::Structs(_)) {
                    self.tags(depth + 1);
                }
                self.close_loop(start, depth);
            }
            Field::Tags => self.tags(depth),
            Field::Embedded(rows) | Field::First(rows) => {
                self.emit(count, Act::EndIfEmpty, 0);
                self.flexible &= matches!(field, Field::First(_));
                self.rows(rows, depth);
                self.end();
            }
            Field::Name(role) => self.name(Act::Name, role as u8),
            Field::ConsumerProtocol => self.name(Act::ConsumerProtocol, 0),
            Field::Mechanism => self.name(Act::Mechanism, (self.version == 0) as u8),
            Field::MechanismReply => _ = self.emit(Read::I16, Act::MechanismReply, 0),
            Field::Token => _ = self.emit(count, Act::Token, 0),
            Field::TokenReply => _ = self.emit(Read::I16, Act::TokenReply, 0),
            Field::Partition => _ = self.emit(Read::I32, Act::Partition, 0),
            Field::Position => _ = self.emit(Read::I64, Act::Position, 0),
            Field::ZeroByte => _ = self.emit(Read::Byte, Act::Expect, 0),
            Field::TopicId => {
                let before = self.ops[self.len as usize - 1];
                let named = matches!(before.act, Act::Name) && before.arg == Role::Topic as u8;
                self.emit(Read::Uuid, Act::TopicId, named as u8);
            }
            Field::Spot(kind) => _ = self.emit(Read::I32, Act::Spot, kind.0 as u8),
            Field::IfThrottled => _ = self.emit(Read::Nothing, Act::EndUnlessThrottled, 0),
            Field::Acks => _ = self.emit(Read::I16, Act::Acks, 0),
            Field::Records(activity) => _ = self.emit(count, Act::Records, activity.0 as u8),
            Field::Report(activity) => _ = self.emit(Read::Nothing, Act::Report, activity.0 as u8),
        }
    }
}
