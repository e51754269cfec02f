//! Loads a folder of plan files into a collection.

use std::io::Read;
use std::path::{Path, PathBuf};

use ringsmith_compiler::internal::MAX_FILE_BYTES;
use ringsmith_compiler::{Error, Import, Plan};

use super::{Algorithm, BufferMode, Built, Collection, Description};
use crate::{Backend, Request};

impl<B: Backend> Collection<B> {
    /// Verifies and registers every `.json` and `.xml` file in `folder`, in the order of their
    /// names, each under its name without the extension.
    ///
    /// # Errors
    ///
    /// As for [`load_file`](Self::load_file). After one, nothing has been added.
    pub fn load_folder(&mut self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let files = plan_files(folder.as_ref())?;
        let mut loaded = self.clone();
        files.iter().try_for_each(|file| loaded.load_file(file))?;
        *self = loaded;
        Ok(())
    }

    /// Verifies and registers a plan in JSON or MSCCL XML, under its file's name without the extension.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the file cannot be read or the name is taken, `Format` if it is not a
    /// plan, and `Faulty` if the verifier refuses it. The message starts with the file's name.
    pub fn load_file(&mut self, file: impl AsRef<Path>) -> Result<(), Error> {
        self.add_file(PlanFile::read(file.as_ref())?)
    }

    pub(super) fn add_file(&mut self, file: PlanFile) -> Result<(), Error> {
        let path = file.path.clone();
        self.register(file).map_err(|error| about(&path, &error))
    }
}

/// In the order of their names.
pub(super) fn plan_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files: Vec<_> = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|it| Error::invalid(format!("{}: cannot list it: {it}", folder.display())))?;
    files.retain(|file| {
        let is_plan = |extension: &std::ffi::OsStr| {
            ["json", "xml"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        };
        let is_hidden =
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        file.extension().is_some_and(is_plan) && !is_hidden && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

fn about(file: &Path, error: &Error) -> Error {
    Error::new(error.kind(), format!("{}: {error}", file.display()))
}

/// A verified plan, under its file's name.
#[derive(Clone)]
pub(super) struct PlanFile {
    pub(super) path: PathBuf,
    pub(super) description: Description,
    pub(super) plan: Plan,
    /// The same steps on one buffer, if `plan` is out of place and they are sound so too.
    in_place: Option<Plan>,
}

impl PlanFile {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        Self::import(path).map_err(|error| about(path, &error))
    }

    fn import(path: &Path) -> Result<Self, Error> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rs")) {
            let message = "it is Rust source: `ringsmith build FILE.rs --ranks N -o FILE.json` makes its plan";
            return Err(Error::invalid(message));
        }
        let mut text = String::new();
        // One byte more lets the importer see that the limit is passed.
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text));
        read.map_err(|error| Error::invalid(format!("cannot read it: {error}")))?;
        let plan = Import::new(&text).plan()?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut description = Description { name, ..Description::of_plan(&plan) };
        let in_place =
            (!plan.in_place()).then(|| Import::new(&text).in_place(true).plan().ok()).flatten();
        if in_place.is_some() {
            description.buffer_mode = BufferMode::Any;
        }
        Ok(Self { path: path.to_owned(), description, plan, in_place })
    }
}

impl<B: Backend> Algorithm<B> for PlanFile {
    fn description(&self) -> Description {
        self.description.clone()
    }

    fn build(&self, request: &Request<'_>) -> Result<Built<B>, Error> {
        let in_place = self.in_place.as_ref().filter(|_| request.in_place);
        Ok(Built::plan(in_place.unwrap_or(&self.plan).clone()))
    }
}
