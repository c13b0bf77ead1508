//! Every bound on size and time.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);
/// For clients whose clocks run behind.
pub const BACKDATING: Duration = Duration::from_secs(60 * 60);
/// Certificates count in whole seconds, and a leaf is replaced at half its life.
pub const MIN_LEAF_LIFETIME: Duration = Duration::from_secs(2);
pub const MAX_CACHED_LEAVES: usize = 1024;

/// On either leg.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// For a request's head to arrive whole, counted from the end of the previous exchange.
pub const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// For each call to the session. Longer than the dialler's own deadlines, whose errors say more.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(40);
/// For the response to start once the upload has gone quiet. Model APIs take minutes.
pub const RESPONSE_HEAD_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// With no byte to or from the client, also in a body or a WebSocket.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// An upstream connection unused for longer is replaced, since a middlebox may have forgotten it.
pub const UPSTREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// For an upstream connection to finish its last exchange before another is dialled.
pub const UPSTREAM_REUSE_WAIT: Duration = Duration::from_millis(100);
/// For an HTTP/2 host that is silent with streams open. gRPC servers hang up on pings under five minutes apart.
pub const UPSTREAM_PING_INTERVAL: Duration = Duration::from_secs(6 * 60);
pub const UPSTREAM_PING_TIMEOUT: Duration = Duration::from_secs(30);
/// For reading the grants after a change. If every attempt fails, what is under way is cut.
pub const RECHECK_ATTEMPTS: usize = 5;
pub const RECHECK_PAUSE: Duration = Duration::from_secs(1);
/// For the upstream's `100 Continue`, which many servers never send.
pub const CONTINUE_WAIT: Duration = Duration::from_millis(500);
/// How long a closing connection or stream is still read, so that a reset cannot overtake the last response.
pub const LINGER: Duration = Duration::from_secs(5);

pub const MAX_HEAD_BYTES: usize = 64 * KIB;
pub const MAX_HEADERS: usize = 256;
/// A short placeholder can stand for a long secret, many times over.
pub const MAX_SWAPPED_HEAD_BYTES: usize = 256 * KIB;
/// For reading and for writing, on either leg.
pub const MAX_BUFFER_BYTES: usize = 128 * KIB;
/// Writes of up to this much may wait for those of other connections.
pub const MAX_BATCHED_BYTES: usize = 8 * KIB;
/// From a host at a time. Left to itself, rustls makes a system call for each record.
pub const TLS_READ_BYTES: usize = 64 * KIB;

/// At once, on an HTTP/2 connection from a sandbox.
pub const MAX_STREAMS: u32 = 100;
pub const CLIENT_STREAM_WINDOW_BYTES: u32 = 256 * KIB as u32;
/// Enough for every stream, so that those waiting their turn cannot starve the one that they wait for.
pub const CLIENT_CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * CLIENT_STREAM_WINDOW_BYTES;
pub const UPSTREAM_STREAM_WINDOW_BYTES: u32 = MIB as u32;
pub const UPSTREAM_CONNECTION_WINDOW_BYTES: u32 = 16 * UPSTREAM_STREAM_WINDOW_BYTES;
/// To an HTTP/1.1 host, for the streams of one client connection. More streams wait.
pub const MAX_UPSTREAM_CONNECTIONS: usize = 16;
/// For a request that the host says it never took, as after a GOAWAY.
pub const MAX_SEND_ATTEMPTS: usize = 5;
/// Such a request is sent again if no more than this of its body had left.
pub const MAX_REWOUND_BYTES: usize = 64 * KIB;
/// For the request bodies that the streams of one connection may have read whole. More streams wait.
pub const MAX_BUFFERED_BYTES_PER_CONNECTION: usize = 8 * MAX_BUFFERED_REQUEST_BYTES;

/// A request body up to this size is read whole, so that it keeps a `Content-Length` after swapping.
pub const MAX_BUFFERED_REQUEST_BYTES: usize = 4 * MIB;
/// A response body up to this size is awaited briefly, so that it keeps a `Content-Length` after scrubbing.
pub const MAX_GATHERED_RESPONSE_BYTES: usize = MIB;
pub const GATHER_WAIT: Duration = Duration::from_millis(200);
/// A gathered body that inflates to more than this is scrubbed as a stream instead.
pub const MAX_GATHERED_INFLATED_BYTES: usize = 16 * MIB;
/// Past this size, a body that has inflated more than [`MAX_INFLATION`] times is taken for a bomb.
pub const BOMB_BYTES: usize = 128 * MIB;
/// Logs and JSON stay far below it, and deflate cannot pass about 1,030.
pub const MAX_INFLATION: usize = 200;
/// How much is inflated at a time.
pub const STEP_BYTES: usize = 32 * KIB;
/// Compressed bytes that wait for what they inflate to to be cleared.
pub const MAX_UNCLEARED_BYTES: usize = MIB;

/// A signed request that does not state its body's hash is read whole, to compute it.
pub const MAX_HASHED_REQUEST_BYTES: usize = 16 * MIB;
/// One chunk of an `aws-chunked` body is held while it is signed.
pub const MAX_SIGNED_CHUNK_BYTES: usize = 8 * MIB;
pub const MAX_SIGNED_TRAILER_BYTES: usize = 16 * KIB;

/// For a token endpoint's whole answer.
pub const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
/// Counted after inflating.
pub const MAX_TOKEN_RESPONSE_BYTES: usize = 64 * KIB;
pub const MAX_TOKENS_PER_RESPONSE: usize = 8;
/// Per session and credential, of access tokens and of refresh tokens each. The oldest make room.
pub const MAX_CAPTURED_TOKENS: usize = 32;
/// For a fetched token whose endpoint states none.
pub const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(60 * 60);
pub const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// A token is renewed this long before its end, or in its last quarter if that is shorter.
pub const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// A token endpoint that has refused is left alone for this long, and twice as long after each further refusal.
pub const FIRST_TOKEN_PAUSE: Duration = Duration::from_secs(1);
pub const MAX_TOKEN_PAUSE: Duration = Duration::from_secs(60);
/// A 401 renews a token only if it is this old.
pub const MIN_REJECTED_TOKEN_AGE: Duration = Duration::from_secs(10);

/// Shorter secrets turn up in ordinary text, which scrubbing them would corrupt.
pub const MIN_SCRUBBED_SECRET_BYTES: usize = 8;

pub const MAX_RECORDED_METHOD_BYTES: usize = 32;
pub const MAX_RECORDED_PATH_BYTES: usize = 512;
