(** The printed recipe of attention is softmax(scale * q k^T) v, and its printed rules are the derivative. *)
From Halfulp Require Export Calculus.SoftmaxRules.

Section Attention.
  (** Of q[m, d], k[n, d] and v[n, e]. Query i sees key j if [seen i j]. *)
  Variables (m n d e : nat) (scale : R) (seen : nat -> nat -> bool).

  Definition scores (x : nat -> tensor) (i : nat) : vector :=
    fun j => sum d (fun l => x O [i; l] * x 1%nat [j; l]) * scale.
  Definition weights (x : nat -> tensor) (i : nat) : vector := masked_softmax n (seen i) (scores x i).
  Definition attention :=
    Meaning (fun x => forall i, (i < m)%nat -> (exists j, (j < n)%nat /\ seen i j = true) /\
      all_finite n (scores x i))
            (fun x i => sum n (fun j => weights x (hd O i) j * x 2%nat [j; hd O (tl i)])).

  Definition share_of_scores (c : tensor) (x : nat -> tensor) (i : nat) : vector :=
    softmax_rule n (weights x i) (fun j => sum e (fun l => c [i; l] * x 2%nat [j; l])).
  Definition attention_rule : tensor_rule := fun k c x at_ =>
    let a := hd O at_ in let l := hd O (tl at_) in
    match k with
    | O => sum n (fun j => share_of_scores c x a j * scale * x 1%nat [j; l])
    | 1%nat => sum m (fun i => x O [i; l] * (share_of_scores c x i a * scale))
    | _ => sum m (fun i => weights x i a * c [i; l])
    end.

  Lemma derivative_of_attention : is_derivative [[m; d]; [n; d]; [n; e]] [m; e] attention attention_rule.
  Proof.
    intros x v c Hx Hv.
    pose (speed i j := scale * sum d (fun l =>
      v O [i; l] * x 0 1%nat [j; l] + x 0 O [i; l] * v 1%nat [j; l])).
    eapply slope_eq; [eapply slope_ext|].
    2: apply (slope_sum m
                (fun t i => dot n (fun j => sum e (fun l => c [i; l] * x t 2%nat [j; l])) (weights (x t) i))
                (fun i => dot n (share_of_scores c (x 0) i) (speed i) +
                          dot n (fun j => sum e (fun l => c [i; l] * v 2%nat [j; l])) (weights (x 0) i))).
    - intros t. cbv [inner sum_over means attention dot hd tl]. under_all_sums. ring.
    - intros i Hi.
      apply (pullback_of_a_product (fun t => scores (x t) i) (speed i)
               (fun t j => sum e (fun l => c [i; l] * x t 2%nat [j; l])) _
               (masked_softmax_pullback n (seen i) (proj1 (Hx i Hi))) I); intros j Hj.
      + eapply slope_ext; [intros; apply Rmult_comm|]. apply slope_scale, slope_sum. intros l Hl.
        apply (slope_times (fun t => x t O [i; l]) (fun t => x t 1%nat [j; l])); apply Hv; cbn; auto.
      + apply (slope_dot e (fun l => c [i; l]) (fun t l => x t 2%nat [j; l])). intros l Hl.
        apply Hv; cbn; auto.
    - cbv [paired length]. cbn [sum]. cbv [inner sum_over nth hd tl attention_rule dot speed].
      term_by_term m. term_by_term n. apply (f_equal2 Rplus); [term_by_term d|term_by_term e]; ring.
  Qed.
End Attention.

(** * A row with masked scores *)

Lemma masked_softmax_adds_up n seen x :
  (exists j, (j < n)%nat /\ seen j = true) -> sum n (masked_softmax n seen x) = 1.
Proof.
  intros H%(sum_of_seen_positive n seen x). unfold masked_softmax.
  set (total := sum n (fun j => if seen j then _ else _)) in *.
  rewrite (sum_ext _ _ (fun j => / total * if seen j then exp (x j) else 0)), sum_scale by (intros; lra).
  fold total. field. lra.
Qed.

Lemma unseen_weight_is_zero n (seen : nat -> bool) x j a :
  (if seen j then masked_softmax n seen x j * a else 0) = masked_softmax n seen x j * a.
Proof. unfold masked_softmax. destruct (seen j); lra. Qed.

Lemma maximum_is_a_number n (X : nat -> Extended.t) :
  (forall j, (j < n)%nat -> defined (Extended.shown (X j))) ->
  (exists j, (j < n)%nat /\ Extended.hidden (X j) = false) ->
  defined (Extended.shown (Extended.max_ n X)) /\ Extended.hidden (Extended.max_ n X) = false.
Proof.
  intros H (j & Hj & Hshown). split.
  - clear Hj. induction n; cbn; auto 6.
  - clear H. induction n; [lia|]. cbn.
    destruct (Nat.eq_dec j n) as [<-|]; [rewrite Hshown|rewrite IHn by lia];
      auto using andb_false_r.
Qed.

Section MaskedRow.
  Variables (n : nat) (seen : nat -> bool) (x : vector) (Sees : nat -> test) (Score : nat -> number).
  Hypothesis Hrow : (exists j, (j < n)%nat /\ seen j = true) /\ all_finite n x.
  Hypothesis HSees : forall j, (j < n)%nat -> says (Sees j) (seen j).
  Hypothesis HScore : forall j, (j < n)%nat -> is (Score j) (x j).

  Notation masked j := (Extended.where_ (Sees j) (Extended.lift (Score j)) Extended.minus_infinity).
  Notation sees_nothing := (Extended.equal_ (Extended.max_ n (fun j => masked j)) Extended.minus_infinity).

  Lemma the_row_sees_something : says sees_nothing false.
  Proof.
    destruct (maximum_is_a_number n (fun j => masked j)) as [Hdefined Hhidden].
    - intros j Hj. cbn. split; [now apply HSees|]. destruct holds; [now apply HScore|exact I].
    - destruct Hrow as [(j & Hj & Hseen) _]. exists j. cbn. now rewrite (proj2 (HSees j Hj)), Hseen.
    - split; cbn; [auto|now rewrite Hhidden].
  Qed.

  Lemma is_masked_softmax j : (j < n)%nat ->
    let clamped j := Extended.minimum_ (Extended.where_ sees_nothing (Extended.lift (exactly 0)) (masked j))
                                       (Extended.lift (exactly largest)) in
    let power j := Extended.exp_ (Extended.sub_ (clamped j) (Extended.max_ n clamped)) in
    is (div_ (power j) (sum_ n power)) (masked_softmax n seen x j).
  Proof.
    intros Hj. generalize the_row_sees_something. generalize sees_nothing. intros p [Hp Hfalse] clamped power.
    destruct Hrow as [Hsome Hfinite].
    assert (Hclamped : forall j, (j < n)%nat -> defined (Extended.shown (clamped j)) /\
      Extended.hidden (clamped j) = negb (seen j) /\
        (seen j = true -> val (Extended.shown (clamped j)) = x j)).
    { intros l Hl. destruct (HSees l Hl) as [? E], (HScore l Hl) as [? Escore], (Hfinite l Hl).
      cbn -[largest]. rewrite Hfalse, E, Escore. destruct (seen l); repeat split; auto; try discriminate.
      intros _. destruct Rlt_dec; lra. }
    destruct (maximum_is_a_number n clamped) as [Hdefined Hhidden]; [apply Hclamped| |].
    { destruct Hsome as (l & Hl & Hseen). exists l. now rewrite (proj1 (proj2 (Hclamped l Hl))), Hseen. }
    clearbody clamped. pose (factor := exp (- val (Extended.shown (Extended.max_ n clamped)))).
    assert (Hpower : forall l, (l < n)%nat -> is (power l) (factor * if seen l then exp (x l) else 0)).
    { intros l Hl. destruct (Hclamped l Hl) as (? & Eseen & Evalue). split; cbn; [auto|]. rewrite Eseen.
      destruct (seen l); cbn; [|ring]. unfold factor, Rminus. rewrite Evalue, exp_plus by easy. ring. }
    clearbody power. assert (0 < factor) by apply exp_pos. pose proof (sum_of_seen_positive n seen x Hsome).
    assert (Hn : (0 < n)%nat) by lia. change (sum_ n power) with (sum_ n (fun j => power j)).
    read_term; rewrite sum_scale; [nra|]. unfold masked_softmax. field. lra.
  Qed.
End MaskedRow.

(** * The printed forms *)

Definition every_key (i j : nat) := true.
Definition earlier_keys (i j : nat) := (j <=? i)%nat.

Lemma says_earlier i j :
  says (greater_equal_ (sub_ (exactly (INR i)) (exactly (INR j))) (exactly 0)) (earlier_keys i j).
Proof.
  split; [now repeat split|]. cbn. unfold earlier_keys.
  destruct (Nat.leb_spec j i) as [H%le_INR|H%lt_INR], Rlt_dec; easy || lra.
Qed.

Lemma is_inverse_root d :
  (0 < d)%nat -> is (mul_ (exactly 1) (rsqrt_ (exactly (INR d)))) (/ sqrt (INR d)).
Proof. intros H%lt_0_INR. read_term; [easy|ring]. Qed.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.
  Notation n := (extent s 1).
  Notation d := (extent s 2).

  Definition keys_of_the_mask (i j : nat) := mask s [i; j].
  Definition inverse_root := / sqrt (INR d).
  Definition attention_with := attention (extent s 0) n d.

  Ltac read_a_score _ :=
    lazymatch goal with
    | |- is (mul_ (exactly 1) (rsqrt_ _)) _ => apply is_inverse_root, Hs
    | |- says (greater_equal_ _ _) _ => apply says_earlier
    | |- says (known (mask s [?i; ?j])) _ => exact (says_known (keys_of_the_mask i j))
    end.

  Ltac each_key := intros ? _; first [read_a_score tt | eapply is_eq; [read_with read_a_score|reflexivity]].

  (** Reads the weights, and the test for a row that sees nothing, of the query that the term mentions. *)
  Ltac read_the_weights scale seen x Hx :=
    let of_the_query finish :=
      lazymatch goal with |- context [x O (?i :: _)] =>
        lazymatch goal with Hi : (i < _)%nat |- _ => finish i (Hx i Hi) end
      end in
    lazymatch goal with
    | |- is (div_ (exp_ (sub_ _ (max_ _ (fun j => minimum_ (@?Score j) _)))) _) _ =>
        of_the_query ltac:(fun i H =>
          refine (is_softmax n Score (scores d scale x i) _ (proj2 H) _ _); [each_key|assumption])
    | |- context [Extended.max_ _ (fun j =>
      Extended.where_ (@?Sees j) (Extended.lift (@?Score j)) Extended.minus_infinity)] =>
        lazymatch goal with
        | |- says _ _ => of_the_query ltac:(fun i H =>
            refine (the_row_sees_something n (seen i) (scores d scale x i) Sees Score H _ _); each_key)
        | |- is (div_ _ _) _ => of_the_query ltac:(fun i H =>
            refine (is_masked_softmax n (seen i) (scores d scale x i) Sees Score H _ _ _ _);
            [each_key|each_key|assumption])
        end
    | _ => read_a_score tt
    end.

  Ltac as_attention :=
    unfold_unbatched;
    lazymatch goal with |- implements _ (attention_with ?scale ?seen) =>
      eapply implements_by_rule; [apply derivative_of_attention|intros ?x ?Hx|intros ?g ?x ?Hx; each_operand];
      each_element; cbv [means attention_with attention attention_rule]; unfold_layout;
      lazymatch goal with Hx : allowed _ ?x |- _ =>
        eapply is_eq; [read_with ltac:(fun _ => read_the_centring
          ltac:(fun _ => read_the_weights scale seen x Hx)
          ltac:(fun _ => first [apply softmax_adds_up, Hs | apply masked_softmax_adds_up, Hx; assumption]))|];
        cbv beta iota; apply sum_ext; intros ? ?
      end;
      rewrite ?unseen_weight_is_zero; reflexivity
    end.

  Ltac with_any_batch :=
    lazymatch goal with |- each_form ?o _ (over_batches _ _ _ ?f) =>
      assert (H : implements (unbatched o s) f) by as_attention; each_batched_form H
    end.
  Notation is_attention o scale seen := (each_form o s (over_batches o s 3 (attention_with scale seen))).

  Theorem the_rules_of_attention_are_its_derivative :
    is_attention Op_attention inverse_root every_key /\
    is_attention Op_attention_with_scale (any_real s) every_key.
  Proof. split; with_any_batch. Qed.

  Theorem the_rules_of_causal_attention_are_its_derivative :
    is_attention Op_causal_attention inverse_root earlier_keys /\
    is_attention Op_causal_attention_with_scale (any_real s) earlier_keys.
  Proof. split; with_any_batch. Qed.

  Theorem the_rules_of_masked_attention_are_its_derivative :
    is_attention Op_masked_attention inverse_root keys_of_the_mask /\
    is_attention Op_masked_attention_with_scale (any_real s) keys_of_the_mask.
  Proof. split; with_any_batch. Qed.
End AnyExtents.
