//! Gives the library NCCL's soname, by which a preloaded one stands in for any other.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnccl.so.2");
    // Its threads and its exit handler outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
