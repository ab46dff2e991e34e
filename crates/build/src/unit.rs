//! Kernels that were compiled together, as a folder in the cache or among precompiled kernels.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use cutlass_rs_spec::{ArgumentLayout, Instantiation, Target};
use serde::{Deserialize, Serialize};

use crate::cache::Lease;
use crate::digest::digest;
use crate::error::{At, Error};
use crate::publish::open_or_fill;

/// Covers the manifest and the `Kernel` interface, but not the arguments, which have layouts.
const FORMAT: u32 = 2;
const MANIFEST: &str = "manifest.json";

/// One of a unit's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifact {
    /// The device code.
    Cubin,
    /// The host code, to load at run time.
    SharedObject,
    /// The host code, to link in. Only the cache keeps it.
    Object,
    /// The generated C++ of the device code. Only the cache keeps it.
    Source,
    /// What the cubin was assembled from. Only the cache keeps it.
    Ptx,
    /// ptxas's count of each kernel's registers and spills. Only the cache keeps it.
    Report,
}

impl Artifact {
    pub(crate) const CACHED: &[Self] =
        &[Self::Cubin, Self::SharedObject, Self::Object, Self::Source, Self::Ptx, Self::Report];
    const SHIPPED: &[Self] = &[Self::Cubin, Self::SharedObject];

    /// The file's name within a unit's folder.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Cubin => "kernels.cubin",
            Self::SharedObject => "kernels.so",
            Self::Object => "kernels.o",
            Self::Source => "device.cu",
            Self::Ptx => "kernels.ptx",
            Self::Report => "ptxas.txt",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// The processor that the host code is for.
    host: String,
    target: String,
    /// Identifies the version of the crate's C++ that precompiled the unit.
    revision: String,
    /// The function that returns the host half of the kernel at an index.
    symbol: String,
    /// The [`ArgumentLayout`] that the kernels read. Format 1 has none.
    #[serde(default)]
    layout: Option<String>,
    kernels: Vec<String>,
    /// Each file's digest covers the fields that name the code too, so an edit to them shows as damage.
    files: BTreeMap<String, String>,
}

impl Manifest {
    fn read(folder: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).at(&path)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let damaged = |cause: serde_json::Error| Error::Damaged {
            path: path.clone(),
            cause: cause.to_string(),
        };
        match serde_json::from_slice::<Versioned>(text).map_err(damaged)?.format {
            1..=FORMAT => serde_json::from_slice(text).map_err(damaged),
            found => Err(Error::UnknownFormat { path, found, supported: FORMAT }),
        }
    }

    fn write(mut self, folder: &Path, artifacts: &[Artifact]) -> Result<(), Error> {
        let entry = |artifact: &Artifact| {
            Ok((artifact.file_name().to_owned(), self.digest_of(folder, *artifact)?))
        };
        self.files = artifacts.iter().map(entry).collect::<Result<_, Error>>()?;
        let path = folder.join(MANIFEST);
        fs::write(&path, serde_json::to_vec_pretty(&self).at(&path)?).at(&path)
    }

    fn digest_of(&self, folder: &Path, artifact: Artifact) -> Result<String, Error> {
        let path = folder.join(artifact.file_name());
        let contents = fs::read(&path).at(&path)?;
        let fields = [&self.host, &self.target, &self.symbol].into_iter().chain(&self.kernels);
        let fields = self.layout.iter().chain(fields);
        Ok(digest(fields.map(String::as_bytes).chain([contents.as_slice()])))
    }

    fn holds(&self, spec: &impl Instantiation, target: Target) -> bool {
        self.target == target.to_string() && self.kernels.contains(&spec.to_string())
    }
}

/// A folder of compiled kernels whose files have been checked against its manifest.
#[derive(Clone, Debug)]
pub struct Unit {
    folder: PathBuf,
    manifest: Manifest,
    layout: Option<ArgumentLayout>,
    _lease: Lease,
}

impl Unit {
    /// Writes the manifest of a folder that the compiler has just filled.
    pub(crate) fn seal<K: Instantiation>(
        folder: &Path,
        symbol: String,
        specs: &[K],
        target: Target,
    ) -> Result<(), Error> {
        let manifest = Manifest {
            format: FORMAT,
            host: ARCH.to_owned(),
            target: target.to_string(),
            revision: String::new(),
            symbol,
            layout: Some(K::LAYOUT.to_string()),
            kernels: specs.iter().map(ToString::to_string).collect(),
            files: BTreeMap::new(),
        };
        manifest.write(folder, Artifact::CACHED)
    }

    pub(crate) fn open(folder: &Path, artifacts: &[Artifact]) -> Result<Self, Error> {
        let manifest = Manifest::read(folder)?;
        if manifest.host != ARCH {
            return Err(Error::WrongProcessor { path: folder.to_owned(), found: manifest.host });
        }
        for &artifact in artifacts {
            if manifest.files.get(artifact.file_name())
                != Some(&manifest.digest_of(folder, artifact)?)
            {
                let cause = format!("{} does not match the manifest", artifact.file_name());
                return Err(Error::Damaged { path: folder.to_owned(), cause });
            }
        }
        let known = |name: &String| {
            let unknown = || Error::UnknownLayout { path: folder.to_owned(), found: name.clone() };
            ArgumentLayout::named(name).ok_or_else(unknown)
        };
        let layout = manifest.layout.as_ref().map(known).transpose()?;
        Ok(Self { folder: folder.to_owned(), manifest, layout, _lease: Lease::default() })
    }

    /// Keeps the unit's files in the cache for as long as it lives.
    pub(crate) fn under(self, lease: &Lease) -> Self {
        Self { _lease: lease.clone(), ..self }
    }

    /// Opens each unit under `parent` that holds the kernel, or is too damaged to tell.
    pub(crate) fn search(
        parent: &Path,
        spec: &impl Instantiation,
        target: Target,
        artifacts: &[Artifact],
    ) -> Result<Vec<Result<Self, Error>>, Error> {
        let open = |folder: &PathBuf| match Manifest::read(folder) {
            Ok(manifest) => manifest.holds(spec, target).then(|| Self::open(folder, artifacts)),
            Err(damage) => Some(Err(damage)),
        };
        Ok(unit_folders(parent)?.iter().filter_map(open).collect())
    }

    /// Copies what an application needs at run time into a folder under `parent`.
    ///
    /// # Errors
    /// If `parent` cannot be written.
    pub fn ship(&self, parent: &Path, revision: &str) -> Result<(), Error> {
        let copy = |folder: &Path| {
            for &artifact in Artifact::SHIPPED {
                fs::copy(self.path(artifact), folder.join(artifact.file_name())).at(folder)?;
            }
            Manifest { revision: revision.to_owned(), ..self.manifest.clone() }
                .write(folder, Artifact::SHIPPED)
        };
        let is_current = |folder: &Path| match Self::open(folder, Artifact::SHIPPED)? {
            unit if unit.manifest.revision == revision && unit.symbol() == self.symbol() => Ok(()),
            _ => Err(Error::Damaged {
                path: folder.to_owned(),
                cause: "another version wrote it".to_owned(),
            }),
        };
        open_or_fill(&parent.join(self.folder.file_name().unwrap_or_default()), is_current, copy)
    }

    /// Where one of the unit's files is.
    pub fn path(&self, artifact: Artifact) -> PathBuf {
        self.folder.join(artifact.file_name())
    }

    /// The contents of one of the unit's files.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn read(&self, artifact: Artifact) -> Result<Vec<u8>, Error> {
        let path = self.path(artifact);
        fs::read(&path).at(&path)
    }

    /// The C function that returns the host half of the kernel at an index.
    pub fn symbol(&self) -> &str {
        &self.manifest.symbol
    }

    /// The arguments that the kernels read. `None` is format 1, where all kernels read one struct.
    pub fn layout(&self) -> Option<ArgumentLayout> {
        self.layout
    }

    /// The kernels' names, in the order of their indices.
    pub fn kernels(&self) -> &[String] {
        &self.manifest.kernels
    }

    /// The index of `spec` in this unit.
    pub fn index_of(&self, spec: &impl Instantiation) -> Option<usize> {
        let name = spec.to_string();
        self.kernels().iter().position(|kernel| *kernel == name)
    }
}

/// A unit in a folder of precompiled kernels. Its files are checked only when it is opened.
#[derive(Debug)]
pub struct Shipped {
    folder: PathBuf,
    /// `None` if it is damaged or of a later format, so that it could hold any kernel.
    manifest: Option<Manifest>,
    opened: OnceCell<Unit>,
}

impl Shipped {
    /// The units under `parent`.
    ///
    /// # Errors
    /// If `parent` cannot be read.
    pub fn list(parent: &Path) -> Result<Vec<Self>, Error> {
        let read = |folder: PathBuf| Self {
            manifest: Manifest::read(&folder).ok(),
            folder,
            opened: OnceCell::new(),
        };
        Ok(unit_folders(parent)?.into_iter().map(read).collect())
    }

    /// The folder that it was listed in.
    pub fn parent(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// Identifies the version that precompiled it. `None` if its manifest cannot be read.
    pub fn revision(&self) -> Option<&str> {
        Some(&self.manifest.as_ref()?.revision)
    }

    /// The names of its kernels for `target`.
    pub fn kernels(&self, target: Target) -> &[String] {
        let serves = |ours: &&Manifest| {
            // When format 1 was written, Jetson Orin had no target of its own.
            let is_for_orin = (ours.format, target) == (1, Target::Sm87);
            ours.target == if is_for_orin { Target::Sm80 } else { target }.to_string()
        };
        let manifest = self.manifest.as_ref().filter(serves);
        manifest.map_or(&[], |manifest| &manifest.kernels)
    }

    /// Checks its files, the first time.
    ///
    /// # Errors
    /// If it is damaged, is of a later version, or is for another processor.
    pub fn open(&self) -> Result<&Unit, Error> {
        if let Some(unit) = self.opened.get() {
            return Ok(unit);
        }
        let unit = Unit::open(&self.folder, Artifact::SHIPPED)?;
        Ok(self.opened.get_or_init(|| unit))
    }
}

/// The units' folders under `parent`, in order. A manifest with no code beside it is a stranger's.
fn unit_folders(parent: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut folders: Vec<PathBuf> = fs::read_dir(parent)
        .and_then(|list| list.map(|entry| Ok(entry?.path())).collect())
        .at(parent)?;
    folders.retain(|folder| {
        let has = |file| folder.join(file).exists();
        has(MANIFEST) && Artifact::SHIPPED.iter().any(|artifact| has(artifact.file_name()))
    });
    folders.sort();
    Ok(folders)
}
