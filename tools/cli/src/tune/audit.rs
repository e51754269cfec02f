//! The report of `ringsmith tune --audit`.

use ringsmith_measure::Verdict;

/// A selected candidate should take no more than this multiple of the best one's time.
const CLOSE: f64 = 1.1;

/// A row for each series and size, and then a summary with the table and without.
pub(super) fn report(verdicts: &[Verdict]) -> String {
    let mut lines = vec![format!(
        "{:<37} {:>10} {:>10} {:>6} {:>7}  best; tuned; untuned",
        "calls", "bytes", "best (us)", "tuned", "untuned"
    )];
    for Verdict { series, bytes, best, tuned, untuned } in verdicts {
        lines.push(format!(
            "{series} {bytes:>10} {:>10.2} {:>6.2} {:>7.2}  {}; {}; {}",
            best.1, tuned.1, untuned.1, best.0, tuned.0, untuned.0
        ));
    }
    lines.push(summary("tuned", Vec::from_iter(verdicts.iter().map(|it| it.tuned.1))));
    lines.push(summary("untuned", Vec::from_iter(verdicts.iter().map(|it| it.untuned.1))));
    lines.join("\n") + "\n"
}

fn summary(name: &str, ratios: Vec<f64>) -> String {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let worst = ratios.iter().copied().fold(1.0, f64::max);
    let close = ratios.iter().filter(|&&ratio| ratio <= CLOSE).count();
    format!(
        "{name}: {mean:.3} times the best in geometric mean, {worst:.2} at worst, \
         and within 10% at {close} of {} sizes",
        ratios.len()
    )
}
