//! Drivers that make sandboxes. Each starts the same guest and hands the worker the same sockets.

mod changes;
mod docker;
mod error;
mod gate;
mod hold;
mod native;
mod quota;
mod read_only;
mod token;
mod tree;
mod trust;
mod variables;

use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use longarm_link::mounts::MountPoint;
use longarm_link::worker::{Attached, Isolation, Limits, SandboxId};
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

pub use self::gate::sockets::{Connection, Connections, GateSockets, Queries};
pub use self::native::programs::Programs;
pub use self::read_only::ReadOnlyDirectory;

/// The worker makes at most one change at a time to any one sandbox. It may copy or pack one meanwhile.
#[async_trait]
pub trait Driver: Send + Sync {
    /// What a sandbox with the default limits gets.
    fn isolation(&self) -> &Isolation;

    /// Every sandbox that has files here, running or not.
    async fn list(&self) -> Result<Vec<SandboxId>, Error>;

    /// Takes hold of a sandbox that is still running, such as one that an earlier worker started.
    async fn rejoin(&self, id: &SandboxId) -> Result<Option<Sandbox>, Error>;

    /// Whether the sandbox has files here.
    async fn holds(&self, id: &SandboxId) -> Result<bool, Error>;

    /// Makes an image ready to start on, fetching it if need be. `None` is the driver's default root. Calls may
    /// overlap, and dropping one leaves nothing half made.
    async fn image_root(&self, image: Option<&str>) -> Result<Root, Error>;

    /// Stops a sandbox and keeps its files as `root`, for others to start on. The sandbox is then gone.
    async fn save_root(&self, id: &SandboxId, root: &Root) -> Result<(), Error>;

    /// Whether `save_root` has made it and it is still here. Asking counts as using it.
    async fn has_root(&self, root: &Root) -> Result<bool, Error>;

    /// Removes the roots that no sandbox stands on and none has used for that long.
    async fn prune_roots(&self, unused_for: Duration) -> Result<(), Error>;

    /// Starts a sandbox that is not running, on the files that it had if there are any. Programs in it trust the
    /// machine's public roots and `roots_pem`.
    async fn start(&self, id: &SandboxId, spec: &Start, roots_pem: &str) -> Result<Sandbox, Error>;

    /// What a sandbox that has been started sees at the mount point. It goes with the sandbox, and is not among its files.
    fn read_only(&self, id: &SandboxId, point: MountPoint) -> ReadOnlyDirectory;

    /// Returns once its processes and cgroups are gone. Its files stay. An unknown id is no error.
    async fn stop(&self, id: &SandboxId) -> Result<(), Error>;

    /// Stops it and removes its files. An unknown id is no error.
    async fn remove(&self, id: &SandboxId) -> Result<(), Error>;

    /// The token of its files, as in [`Attached`], if it has any here.
    async fn files_of(&self, id: &SandboxId) -> Result<Option<String>, Error>;

    /// Makes a stopped sandbox with the files and the token of `from`, which may be running.
    async fn copy(&self, from: &SandboxId, to: &SandboxId, limits: Limits) -> Result<(), Error>;

    /// Writes an archive of what a sandbox has changed in its root, but for the `omitted` paths. It may be running.
    async fn pack(&self, id: &SandboxId, omitted: Vec<PathBuf>, into: UnixStream) -> Result<(), Error>;

    /// Makes a stopped sandbox from what any driver has packed, in place of any that has this id. `files` is its token.
    async fn restore(
        &self,
        id: &SandboxId,
        spec: &Start,
        files: String,
        roots_pem: &str,
        from: UnixStream,
    ) -> Result<(), Error>;
}

/// What a sandbox's files start from: 1 to 100 lower-case letters, digits and hyphens. The same name always means the
/// same content, so an image's root is named after its digest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Root(pub String);

#[derive(Clone, Debug, Default)]
pub struct Start {
    pub limits: Limits,
    /// The driver's default when `None`. A sandbox that has files stays on the root that it was made on.
    pub root: Option<Root>,
}

/// A running sandbox. Dropping it lets go of the sandbox and leaves it running for its grace period.
pub struct Sandbox {
    pub attached: Attached,
    pub gate: GateSockets,
    pub guest: GuestSocket,
    /// The connection that holds the guest. It reads an end when the guest has died.
    pub hold: UnixStream,
    /// `None` where the driver cannot tell.
    pub programs: Option<Arc<Programs>>,
}

/// The way to a guest's socket.
#[derive(Clone)]
pub struct GuestSocket {
    path: Arc<PathBuf>,
}

impl GuestSocket {
    pub async fn connect(&self) -> io::Result<UnixStream> {
        // A socket address holds only 107 bytes, so the path goes by way of a descriptor.
        let socket = rustix::fs::open(&*self.path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await
    }
}

pub struct Settings {
    /// The driver's own directory.
    pub directory: PathBuf,
    /// Directories that no sandbox may see, even where they lie under the host's system directories.
    pub hidden: Vec<PathBuf>,
    /// For a sandbox whose spec leaves a limit open.
    pub limits: Limits,
    /// Refuse to start where the limits cannot be enforced, instead of reporting them as missing.
    pub require_limits: bool,
    /// How long a sandbox runs on with no worker.
    pub grace: Duration,
    pub images: Arc<longarm_images::Images>,
    /// For a sandbox that names none.
    pub default_image: Option<String>,
}

pub struct DockerSettings {
    /// The engine's unix socket. The engine must see [`Settings::directory`] at the same path.
    pub socket: PathBuf,
    /// As registered with the engine, such as `runsc` for gVisor. The engine's default when `None`.
    pub runtime: Option<String>,
    /// This installation's label value. Containers that carry it and are unknown to this driver are removed, so no two
    /// drivers on one engine may share it.
    pub installation: String,
}

/// One line that names the step that failed and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Makes the native driver, having shown that this machine can run its sandboxes.
pub async fn native(settings: Settings) -> Result<Arc<dyn Driver>, Error> {
    Ok(Arc::new(native::Native::new(settings).await?))
}

/// Makes the Docker driver, having shown that the engine can run its sandboxes.
pub async fn docker(settings: Settings, docker: DockerSettings) -> Result<Arc<dyn Driver>, Error> {
    Ok(Arc::new(docker::Docker::new(settings, docker).await?))
}

/// The first thing that `main` calls, before any thread exists. In a process that a driver started to be a sandbox's
/// launcher or helper, it does that work and never returns.
pub fn become_launcher_if_asked() {
    native::launcher::run_if_asked();
    docker::inside::run_if_asked();
}
