//! This machine's own name.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;
use std::{mem, ptr};

/// The kernel's name for the machine, which often has no domain.
pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The name with its domain, as `hostname --fqdn` prints it, or else the host name. In a Kubernetes
/// StatefulSet only this one resolves from other pods. The first call blocks.
pub(crate) fn full_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let short = host_name();
        canonical_name(&short).filter(|name| is_full(name)).unwrap_or(short)
    });
    &NAME
}

/// Some installers list the host name as an alias of `localhost.localdomain`.
fn is_full(name: &str) -> bool {
    name.split_once('.').is_some_and(|(host, _)| !host.starts_with("localhost"))
}

fn canonical_name(host: &str) -> Option<String> {
    let host = CString::new(host).ok()?;
    // SAFETY: all zeroes are a valid `addrinfo`, with null pointers and no restrictions.
    let hints = libc::addrinfo { ai_flags: libc::AI_CANONNAME, ..unsafe { mem::zeroed() } };
    let mut found = ptr::null_mut();
    // SAFETY: the name and the hints outlive the call. After a success `found` points to at least
    // one entry, whose name is null or a C string, and which is copied before the list is freed.
    unsafe {
        if libc::getaddrinfo(host.as_ptr(), ptr::null(), &hints, &mut found) != 0 {
            return None;
        }
        let name = (*found).ai_canonname;
        let name = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned());
        libc::freeaddrinfo(found);
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_has_a_domain_and_is_not_the_loopbacks() {
        let names =
            ["kafka-0.kafka.default.svc", "kafka-0", "localhost", "localhost4.localdomain4"];
        assert_eq!(names.map(is_full), [true, false, false, false]);
    }
}
