//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The least of the machine's memory, the limits of the process and those of its control groups.
/// `None` where the system tells none of them.
pub(super) fn of_process() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let container = of_control_groups(Path::new("/sys/fs/cgroup"), &groups);
    of_system().into_iter().chain(container).min()
}

#[cfg(unix)]
#[allow(unsafe_code, clippy::unnecessary_cast)]
fn of_system() -> Option<u64> {
    // SAFETY: these calls only read settings, the last into a structure of its own type.
    unsafe {
        let [pages, size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|n| libc::sysconf(n));
        let machine = (pages > 0).then(|| pages as u64 * size as u64);
        let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            (libc::getrlimit(resource, &mut limit) == 0).then_some(limit.rlim_cur as u64)
        });
        limits.into_iter().flatten().fold(machine?, u64::min).into()
    }
}

#[cfg(not(unix))]
fn of_system() -> Option<u64> {
    None
}

/// `groups` has a line `ID:CONTROLLERS:PATH` for each hierarchy. A group is bound by all above it,
/// and a container may see its own at the root, under whatever path.
fn of_control_groups(root: &Path, groups: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join(controllers), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A group with no limit has `max` for a number.
        let limit = |group: &Path| {
            fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        };
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)], groups: &str) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        of_control_groups(root.path(), groups)
    }

    #[test]
    fn the_tightest_group_above_the_process_binds_it() {
        let files = [
            ("pods/memory.max", "9000\n"),
            ("pods/a/memory.max", "5000\n"),
            ("pods/a/app/memory.max", "max\n"),
            ("pods/b/memory.max", "10\n"),
        ];
        assert_eq!(limit_with(&files, "0::/pods/a/app\n"), Some(5000));
        assert_eq!(limit_with(&files, "0::/\n"), None);
    }

    #[test]
    fn a_container_sees_its_own_group_at_the_root() {
        assert_eq!(limit_with(&[("memory.max", "700\n")], "0::/\n"), Some(700));
        let version_1 = "5:cpu,cpuacct:/docker/f00\n4:memory:/docker/f00\n0::/\n";
        assert_eq!(limit_with(&[("memory/memory.limit_in_bytes", "800\n")], version_1), Some(800));
    }
}
