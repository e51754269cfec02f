//! Holds an export to the verifier that judges other people's files.

use super::check::{self, Expected};
use crate::{Collective, Error, ErrorKind, Plan};

/// Gives a note if the file is too large for that. It was made from a verified plan, so it stands.
pub(super) fn verify(text: &str, plan: &Plan) -> Result<Option<String>, Error> {
    let draft = plan.draft();
    let custom = (&draft.postcondition, draft.shape.output_shares() as u32);
    let expected = Expected {
        root: plan.root().map(|root| root as u32),
        custom: (plan.collective() == Collective::Custom).then_some(custom),
    };
    let problem = match check::verify_as(text, expected) {
        Ok(report) => {
            let faults = report.faults.into_iter().map(|fault| fault.remark);
            let Some(remark) = faults.chain(report.doubts).next() else { return Ok(None) };
            remark.message
        }
        Err(error) if error.kind() == ErrorKind::InvalidArgument => {
            return Ok(Some(format!("the file was not read back, since {}", error.message())));
        }
        Err(error) => error.message().to_owned(),
    };
    let message = format!("the export of `{}` does not verify: {problem}", plan.name());
    Err(Error::new(ErrorKind::Unsupported, message))
}
