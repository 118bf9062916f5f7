use std::fs;
use std::io::Write;
use std::path::Path;

use pellucid_tensor::Tensor;
use pellucid_tensor::files::{self, Staged, commit_together};

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_failed_write_spares_the_earlier_file() {
    let (folder, tensor) = (tempfile::tempdir().unwrap(), Tensor::scalar(1.0f32));
    for name in ["a.npy", "a.npz", "a.safetensors"] {
        let path = folder.path().join(name);
        fs::write(&path, "earlier").unwrap();
        files::write(&path, [("twice", tensor.view()); 2]).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"earlier");
    }
    assert_eq!(names(folder.path()).len(), 3);
}

#[test]
#[cfg(unix)]
fn a_write_follows_a_link_and_keeps_the_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, tensor) = (tempfile::tempdir().unwrap(), Tensor::scalar(1.0f32));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let plain = folder.path().join("plain");
    fs::write(&plain, "").unwrap();
    for name in ["a.npy", "a.npz", "a.safetensors"] {
        let (link, target) = (folder.path().join(name), folder.path().join(format!("real-{name}")));
        symlink(target.file_name().unwrap(), &link).unwrap();
        files::write(&link, [("x", tensor.view())]).unwrap();
        assert_eq!(mode(&target), mode(&plain));

        fs::write(&target, "earlier").unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        files::write(&link, [("x", tensor.view())]).unwrap();
        assert!(link.is_symlink());
        assert_eq!((mode(&target), &files::read(&target, 0).unwrap()[0].1), (0o640, &tensor));
    }
}

#[test]
fn a_file_has_no_name_until_it_is_committed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let mut staged = Staged::with_contents(&path, b"one").unwrap();
    staged.flush().unwrap();
    assert!(names(folder.path()).is_empty());
    // Once its name is gone, a file cannot be linked again, and is copied.
    for (more, whole, removed) in
        [("", "one", false), (" two", "one two", true), (" 3", "one two 3", false)]
    {
        staged.write_all(more.as_bytes()).unwrap();
        staged.commit().unwrap();
        assert_eq!(
            (fs::read_to_string(&path).unwrap(), names(folder.path())),
            (whole.into(), vec!["a".into()])
        );
        if removed {
            fs::remove_file(&path).unwrap();
        }
    }
}

#[test]
fn files_that_belong_together_are_put_back_if_one_fails() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["old", "new", "blocked"].map(|name| folder.path().join(name));
    fs::write(&paths[0], "earlier").unwrap();
    let ready = paths.each_ref().map(|path| Staged::with_contents(path, b"later").unwrap().ready());
    fs::create_dir(&paths[2]).unwrap();
    commit_together(ready.into_iter().flat_map(Result::unwrap)).unwrap_err();
    assert_eq!(fs::read(&paths[0]).unwrap(), b"earlier");
    assert_eq!(names(folder.path()), ["blocked", "old"]);
}
