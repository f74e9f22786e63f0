(** The printed recipes and rules of softmax and log_softmax are the functions and derivatives of
    Calculus/Rows.v. *)
From Halfulp Require Export Calculus.RowRules.

Definition all_finite (n : nat) (x : vector) := forall j, (j < n)%nat -> finite (x j).

Lemma sum_shifted n x top : sum n (fun j => exp (x j - top)) = / exp top * sum n (fun j => exp (x j)).
Proof. rewrite <- sum_scale. apply sum_ext. intros. unfold Rminus. rewrite exp_plus, exp_Ropp. ring. Qed.

Lemma softmax_shifted n x top j :
  (0 < n)%nat -> exp (x j - top) / sum n (fun j => exp (x j - top)) = softmax n x j.
Proof.
  intros Hn%(sum_exp_positive n x). pose proof (exp_pos top). rewrite sum_shifted. unfold softmax, Rminus.
  rewrite exp_plus, exp_Ropp. field. lra.
Qed.

(** The weights add up to 1, so whatever is first subtracted from the cotangent will do. *)
Lemma is_centred n (Near : nat -> test) (G Y : nat -> number) lowest Own g y own :
  (0 < n)%nat -> is Own own -> (forall j, (j < n)%nat -> is (G j) (g j)) ->
  (forall j, (j < n)%nat -> is (Y j) (y j)) -> (forall j, defined (Y j) -> decided (Near j)) -> sum n y = 1 ->
  let shift := max_ n (fun j => where_ (Near j) (G j) (exactly lowest)) in
  is (sub_ (sub_ Own shift) (sum_ n (fun j => mul_ (sub_ (G j) shift) (Y j)))) (own - dot n g y).
Proof.
  intros Hn HOwn HG HY HNear Hone shift.
  assert (exists c, is shift c) as [c Hc].
  { eexists. split; [|reflexivity]. split; [easy|]. intros j Hj. split; [now apply HNear, HY|].
    destruct holds; [now apply HG|exact I]. }
  clearbody shift. read_term.
  rewrite (sum_ext _ _ (fun j => g j * y j + - c * y j)), sum_plus, sum_scale, Hone by (intros; ring).
  unfold dot. ring.
Qed.

Lemma sum_without n f j : (j < n)%nat -> sum n (fun i => if Nat.eqb i j then 0 else f i) = sum n f - f j.
Proof.
  intros Hj. rewrite <- (dot_basis n j f Hj). apply (Rplus_eq_reg_r (dot n (basis j) f)). ring_simplify.
  unfold dot. rewrite <- sum_plus. apply sum_ext. intros i _. unfold basis. destruct Nat.eqb; ring.
Qed.

(** No two terms are each more than half of a sum. *)
Lemma sum_without_the_dominant n p half f j :
  (j < n)%nat -> (forall i, 0 < p i) -> 2 * half = sum n p -> half < p j ->
  sum n (fun i => if Rlt_dec half (p i) then 0 else f i) = sum n f - f j.
Proof.
  intros Hj Hp Hhalf Hdominant. rewrite <- sum_without by easy. apply sum_ext. intros i Hi.
  destruct (Nat.eqb_spec i j) as [->|Hne]; destruct Rlt_dec; try easy. exfalso.
  assert (H : 0 <= sum n (fun k => if Nat.eqb k i then 0 else if Nat.eqb k j then 0 else p k)).
  { apply sum_nonnegative. intros k. cbn beta. specialize (Hp k). destruct (Nat.eqb k i), (Nat.eqb k j); lra.
    }
  rewrite !sum_without, (proj2 (Nat.eqb_neq i j)) in H by easy. lra.
Qed.

Lemma softmax_adds_up n x : (0 < n)%nat -> sum n (softmax n x) = 1.
Proof.
  intros Hn%(sum_exp_positive n x). unfold softmax. set (total := sum n (fun i => exp _)) in *.
  rewrite (sum_ext _ _ (fun j => / total * exp (x j))), sum_scale by (intros; lra). fold total. field. lra.
Qed.

(** Whatever is subtracted from the row will do. *)
Ltac forget_the_maximum top :=
  match goal with |- context [max_ ?n ?x] =>
    assert (exists top, is (max_ n x) top) as [top ?] by (eexists; read); generalize dependent (max_ n x);
      intros ?maximum ?
  end.

(** The weights, as every recipe and rule that has them forms them. *)
Lemma is_softmax n (X : nat -> number) x j :
  all_finite n x -> (forall j, (j < n)%nat -> is (X j) (x j)) -> (j < n)%nat ->
  let clamped j := minimum_ (X j) (exactly largest) in
  let power j := exp_ (sub_ (clamped j) (max_ n clamped)) in
  is (div_ (power j) (sum_ n power)) (softmax n x j).
Proof.
  intros Hx HX Hj. assert (Hn : (0 < n)%nat) by lia. cbv beta zeta. forget_the_maximum top.
  read_term; [apply Rgt_not_eq, (sum_exp_positive n (fun j => x j - top) Hn)|apply softmax_shifted, Hn].
Qed.

(** Reads a centred cotangent, or else tries [special], which must know the weights. *)
Ltac read_the_centring special adds_up :=
  lazymatch goal with
  | |- is (sub_ (sub_ ?Own (max_ ?n (fun j => where_ (@?Near j) (@?G j) (exactly ?lowest))))
                (sum_ _ (fun l => mul_ _ (@?Y l)))) _ =>
      eapply (is_centred n Near G Y lowest Own);
      [now auto|read_with special|read_with special|read_with special|
       intros ? [Hpower _]; exact (conj I Hpower)|adds_up tt]
  | _ => special tt
  end.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.
  Notation n := (extent s 0).

  Lemma softmax_of_a_row : implements (unbatched Op_softmax s) (on_a_row (all_finite n) (softmax n)).
  Proof.
    unfold_unbatched. eapply implements_by_rule;
      [now apply derivative_on_a_row with (1 := softmax_pullback n (Hs O))|intros x Hx|intros g x Hx;
        each_operand];
      each_element; cbn [means on_a_row]; unfold_layout;
      (eapply is_eq; [read_with ltac:(fun _ => read_the_centring
                        ltac:(fun _ => lazymatch goal with |- is (div_ _ _) _ =>
                          now apply (is_softmax n (fun j => exactly (x O [j])) (row (x O))) end)
                        ltac:(fun _ => now apply softmax_adds_up))|reflexivity]).
  Qed.

  Theorem the_rule_of_softmax_is_its_derivative :
    each_form Op_softmax s (over_batches Op_softmax s 1 (on_a_row (all_finite n) (softmax n))).
  Proof. each_batched_form softmax_of_a_row. Qed.

  Lemma log_softmax_gives : gives_on_a_row (unbatched Op_log_softmax s) n (all_finite n) (log_softmax n).
  Proof.
    intros X x j Hx HX Hj. unfold_unbatched. unfold_layout. forget_the_maximum top.
    pose proof (sum_exp_positive n (fun j => x j - top) (Hs O)) as Hsum. cbn beta in Hsum. read_term; [lra|].
    replace (1 + _) with (sum n (fun j => exp (x j - top))) by ring. pose proof (exp_pos top).
    rewrite sum_shifted, ln_mult, ln_Rinv, ln_exp by auto using sum_exp_positive, Rinv_0_lt_compat.
    unfold log_softmax. ring.
  Qed.

  Lemma log_softmax_shares : shares_on_a_row (unbatched Op_log_softmax s) n (all_finite n)
      (log_softmax_rule n).
  Proof.
    intros G X g x j Hx HG HX Hj. unfold_unbatched. unfold_layout. forget_the_maximum top.
    pose proof (sum_exp_positive n (fun j => x j - top) (Hs O)) as Hsum. cbn beta in Hsum. read_term; try lra.
    unfold log_softmax_rule. rewrite <- (softmax_shifted n x top j (Hs O)). change (fun j => g j) with g.
    destruct Rlt_dec.
    - rewrite !(sum_without_the_dominant n (fun j => exp (x j - top)) _ _ j) by (auto using exp_pos; lra).
      field. lra.
    - field. lra.
  Qed.

  Lemma log_softmax_of_a_row : implements (unbatched Op_log_softmax s)
      (on_a_row (all_finite n) (log_softmax n)).
  Proof.
    eapply implements_by_rule; [now apply derivative_on_a_row with (1 := log_softmax_pullback n)|..].
    - intros x Hx i Hi. change (inside [n] i) in Hi. coordinates.
      same_term_as_unbatched
        (log_softmax_gives (fun j => exactly (x O [j])) (row (x O)) j Hx (fun _ _ => is_exactly _) H).
    - intros g x Hx k ->%Nat.lt_1_r i Hi. change (inside [n] i) in Hi. coordinates.
      same_term_as_unbatched
        (log_softmax_shares (fun j => exactly (g [j])) (fun j => exactly (x O [j])) (row g) (row (x O)) j Hx
           (fun _ _ => is_exactly _) (fun _ _ => is_exactly _) H).
  Qed.

  Theorem the_rule_of_log_softmax_is_its_derivative :
    each_form Op_log_softmax s (over_batches Op_log_softmax s 1 (on_a_row (all_finite n) (log_softmax n))).
  Proof. each_batched_form log_softmax_of_a_row. Qed.
End AnyExtents.
