//! Points the fallback's references to its own functions back at those.
//!
//! NCCL calls some of them through its global offset table, which the loader has filled with ours.
//! `RTLD_DEEPBIND` would also give it the C library's `free` for what a preloaded tcmalloc or jemalloc has
//! allocated, and that crashes.

use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::ptr::{self, NonNull};

use libc::Elf64_Sym;

/// The start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const STT_FUNC: u8 = 2;

/// # Safety
///
/// `handle` must be from `dlopen`.
pub(super) unsafe fn to_itself(handle: NonNull<c_void>) -> io::Result<()> {
    let mut map = ptr::null::<LinkMap>();
    // SAFETY: the answer to this request is one pointer.
    if unsafe { libc::dlinfo(handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) } != 0 {
        return Err(io::Error::other("the loader does not describe it"));
    }
    // SAFETY: the loader keeps the map for as long as the library.
    let LinkMap { base, dynamic, .. } = *unsafe { &*map };
    // SAFETY: the dynamic section is tags with values, up to a tag of 0.
    let entries = (0..).map(|at| unsafe { *dynamic.add(at) }).take_while(|&[tag, _]| tag != 0);
    // glibc has added the base to those that are addresses.
    let value =
        |wanted| entries.clone().find(|&[tag, _]| tag == wanted).map_or(0, |[_, value]| value);
    let symbols = ptr::with_exposed_provenance::<Elf64_Sym>(value(DT_SYMTAB));
    let names = ptr::with_exposed_provenance::<c_char>(value(DT_STRTAB));

    for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
        let first = ptr::with_exposed_provenance::<Relocation>(value(table));
        for at in 0..value(size) / size_of::<Relocation>() {
            // SAFETY: the loader has just followed the same entry to its symbol and its name.
            let (relocation, symbol, name) = unsafe {
                let relocation = &*first.add(at);
                let symbol = &*symbols.add(relocation.info >> 32);
                (relocation, symbol, CStr::from_ptr(names.add(symbol.st_name as usize)))
            };
            let is_own_function = symbol.st_shndx != 0 && symbol.st_info & 0xf == STT_FUNC;
            if is_own_function && name.to_bytes().starts_with(b"nccl") {
                let own = (base + symbol.st_value as usize).wrapping_add_signed(relocation.addend);
                // SAFETY: a relocation by a function is a word that holds its address.
                unsafe { overwrite(base + relocation.offset, own) }?;
            }
        }
    }
    Ok(())
}

/// The word's page stays writable, since it may hold data too.
///
/// # Safety
///
/// `place` must be an aligned word of a library's data, which may hold `value`.
unsafe fn overwrite(place: usize, value: usize) -> io::Result<()> {
    // SAFETY: it only asks.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = ptr::with_exposed_provenance_mut(place / page_bytes * page_bytes);
    // SAFETY: a page of data loses no right by this.
    if unsafe { libc::mprotect(page, page_bytes, libc::PROT_READ | libc::PROT_WRITE) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller vouches for the word, which is now writable.
    unsafe { ptr::with_exposed_provenance_mut::<usize>(place).write_volatile(value) };
    Ok(())
}
