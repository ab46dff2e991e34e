//! Compiled kernels inside this process. None is ever unloaded: work in flight or a captured graph
//! may outlive every `Gemm` that used it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::{DriverError, sys};
use cutlass_rs_build::{Artifact, Unit};
use cutlass_rs_spec::ArgumentLayout;

use super::Spec;
use super::abi::{self, Arguments, Kernel, Traits};
use crate::{Error, Result};

/// Returns the host half of a unit's kernel, given an index below the number of its kernels.
pub(super) type HostTable = unsafe extern "C" fn(usize) -> *const c_void;

/// The device code of a unit.
#[derive(Debug)]
pub(crate) struct Image {
    cubin: Cow<'static, [u8]>,
    /// The `CUlibrary`, which serves every context.
    library: Mutex<Option<usize>>,
}

impl Image {
    /// # Safety
    /// `cubin` is a whole cubin, a fat binary, or PTX that ends in a NUL: the driver is not told its length.
    pub const unsafe fn new(cubin: Cow<'static, [u8]>) -> Self {
        Self { cubin, library: Mutex::new(None) }
    }

    /// The major and minor version of the toolkit that made it, if ptxas left a note of that.
    pub(super) fn toolkit(&self) -> Option<(u32, u32)> {
        let text = String::from_utf8_lossy(&self.cubin);
        let (release, _) =
            text.split_once("Cuda compilation tools, release ")?.1.split_once(',')?;
        let (major, minor) = release.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    }

    /// The address of one of its variables in the current context.
    pub(super) fn global(&self, name: &CStr) -> Result<u64, DriverError> {
        let (library, mut address) = (self.library()?, 0);
        // SAFETY: the library is loaded, and the driver writes only the address.
        unsafe { sys::cuLibraryGetGlobal(&mut address, ptr::null_mut(), library, name.as_ptr()) }
            .result()?;
        Ok(address)
    }

    pub(super) fn library(&self) -> Result<sys::CUlibrary, DriverError> {
        let mut cached = self.library.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = *cached {
            return Ok(library as sys::CUlibrary);
        }
        // Included bytes have no alignment, and a heap copy has enough for ELF.
        let cubin = self.cubin.to_vec();
        let mut library = ptr::null_mut();
        // SAFETY: the image is whole, the driver copies it, and no options are passed.
        unsafe {
            let (jit, options, values) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            sys::cuLibraryLoadData(
                &mut library,
                cubin.as_ptr().cast(),
                jit,
                values,
                0,
                options,
                values,
                0,
            )
        }
        .result()?;
        *cached = Some(library as usize);
        Ok(library)
    }
}

/// The two halves of a kernel that is given `A`.
#[derive(Clone)]
pub(crate) struct Code<A: 'static> {
    pub(super) name: String,
    pub(super) host: &'static dyn Kernel<A>,
    pub(super) image: &'static Image,
    /// That of the arguments that it reads, or 0 for format 1.
    pub(super) version: u32,
}

impl<A: Arguments> Code<A> {
    /// `None` if the kernel reads other arguments.
    ///
    /// # Safety
    /// `table`, `image` and `layout` come from one unit, whose kernel at `index` is of `A`'s operation.
    pub(super) unsafe fn at(
        name: String,
        table: HostTable,
        image: &'static Image,
        layout: Option<ArgumentLayout>,
        index: usize,
    ) -> Option<Self> {
        let version = layout.map_or(0, |layout| layout.version);
        // SAFETY: the table returns the address of a static, in code that is never unloaded.
        Some(Self { name, host: unsafe { abi::host(table(index), layout) }?, image, version })
    }

    /// Loads `unit` into the process, once. `None` if it does not hold `spec`.
    pub fn from_unit(unit: &Unit, spec: &impl Spec<Arguments = A>) -> Result<Option<Self>> {
        static LOADED: Mutex<BTreeMap<String, (HostTable, &Image)>> = Mutex::new(BTreeMap::new());

        let Some(index) = unit.index_of(&spec.instantiation()) else { return Ok(None) };
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if !loaded.contains_key(unit.symbol()) {
            loaded.insert(unit.symbol().to_owned(), load(unit)?);
        }
        let (table, image) = loaded[unit.symbol()];
        // SAFETY: the symbol is a digest of the unit's contents, and the manifest gave the layout and
        // the index. No two operations have a kernel's name in common.
        Ok(unsafe { Self::at(spec.to_string(), table, image, unit.layout(), index) })
    }

    /// The same host half with other device code.
    ///
    /// # Safety
    /// `cubin` is whole, and its kernel of the same name takes the same parameters and keeps to the
    /// same memory.
    pub unsafe fn with_image(self, cubin: Vec<u8>) -> Self {
        // SAFETY: the caller vouches for the cubin.
        Self { image: Box::leak(Box::new(unsafe { Image::new(cubin.into()) })), ..self }
    }

    pub fn traits(&self) -> Traits {
        self.host.traits()
    }
}

fn load(unit: &Unit) -> Result<(HostTable, &'static Image)> {
    let path = unit.path(Artifact::SharedObject);
    let refused = |error: libloading::Error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::Load { path: path.clone(), cause }
    };
    let cubin = unit.read(Artifact::Cubin)?;
    // SAFETY: a `Unit`'s files match a manifest of this crate's format, so they are what its compiler
    // wrote: a whole cubin, and a library that exports a `HostTable` under this name.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).map_err(refused)?));
        let table = *library.get::<HostTable>(unit.symbol()).map_err(refused)?;
        Ok((table, Box::leak(Box::new(Image::new(cubin.into())))))
    }
}
