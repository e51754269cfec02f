fn main() {
    let _ = ringsmith::include_plan!("../plans/forgets_to_reduce.xml");
}
