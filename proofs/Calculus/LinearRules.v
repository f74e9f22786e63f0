(** The printed rules of the linear operations are their adjoints. *)
From Halfulp Require Export Calculus.Forms.

(** A primitive means what Calculus/TensorPrimitives.v says. [valid] is a condition on its attributes. *)
Definition as_defined (valid : Prop) (p : tensor_form) :=
  Meaning (fun _ => valid) (fun x i => val (result_at p x i)).

Lemma implements_by_adjoint (valid : Prop) p :
  (valid -> forall x i, inside (result_shape p) i -> defined (result_at p x i)) ->
  (valid -> forall g x, each_share p (fun k i => defined (share_at p k g x i))) ->
  (valid -> forall x c d, inner (result_shape p) c (fun i => val (result_at p d i)) =
                          paired (operand_shapes p) (fun k i => val (share_at p k c x i)) d) ->
  implements p (as_defined valid p).
Proof.
  intros Hresult Hshare H. split; [split; auto|auto|]. apply adjoint_is_derivative. intros. now apply H.
Qed.

Ltac each_pair :=
  match goal with |- context [paired ?shapes] =>
    let listed := eval cbv -[extent any_shape] in shapes in change shapes with listed
  end; cbv [paired length]; cbn [sum]; rewrite Rplus_0_l.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.

  (** * At each rank *)

  Ltac to_reals := cbv -[sum extent IZR INR Rplus Rmult Rinv lt not Nat.ltb Nat.sub Nat.add Nat.mul
                         Z.of_nat Z.to_nat Z.add Z.mul].
  Ltac all_defined :=
    to_reals; repeat first [split | intros ? ?]; try apply Hs.

  Lemma count_is_not_zero n : (0 < n)%nat -> INR n <> 0.
  Proof. intros. apply not_0_INR. lia. Qed.

  Ltac by_reordering :=
    apply implements_by_adjoint; intros _;
    [ intros x i _; all_defined
    | intros g x k _ i _; all_defined; apply count_is_not_zero; auto using Nat.mul_pos_pos
    | intros x c d; each_pair; to_reals; cbn [sum]; under_all_sums; rewrite ?mult_INR, ?Rinv_mult; ring ].

  Theorem the_rule_of_permute_is_its_adjoint : each_form Op_permute s (as_defined True).
  Proof. each_form ltac:(by_reordering). Qed.

  Theorem the_rule_of_broadcast_is_its_adjoint : each_form Op_broadcast s (as_defined True).
  Proof. each_form ltac:(by_reordering). Qed.

  Theorem the_rule_of_sum_is_its_adjoint : each_form Op_sum s (as_defined True).
  Proof. each_form ltac:(by_reordering). Qed.

  Theorem the_rule_of_mean_is_its_adjoint : each_form Op_mean s (as_defined True).
  Proof. each_form ltac:(by_reordering). Qed.

  Ltac part_by_part :=
    repeat lazymatch goal with
           | |- sum (_ + _) _ = _ => rewrite sum_split
           | |- sum ?n _ = _ => term_by_term n
           | |- _ + _ = _ + _ => apply (f_equal2 Rplus)
           end.

  Lemma unit_step_fits a m n start step part whole : (0 < m)%nat -> (a + m <= n)%nat ->
    fits start step part whole -> fits (Z.of_nat a :: start) (Z.of_nat 1 :: step) (m :: part) (n :: whole).
  Proof. split; [lia|easy]. Qed.
  Lemma unit_step a j : Z.to_nat (Z.of_nat a + Z.of_nat j * Z.of_nat 1) = (a + j)%nat.
  Proof. lia. Qed.

  Ltac each_comparison := repeat match goal with |- context [(?a <? ?b)%nat] =>
    destruct (Nat.ltb_spec a b) end.
  Ltac by_parts :=
    apply implements_by_adjoint; intros _;
    [ intros x i _; unfold_layout; each_comparison; exact I
    | intros g x; each_operand; intros i _; unfold_layout; refine (conj _ I);
      repeat (simple apply unit_step_fits; [apply Hs|first [apply le_n|lia]|]); exact I
    | intros x c d; each_pair; to_reals; part_by_part; rewrite !unit_step; each_comparison;
      first [reflexivity | exfalso; lia | apply (f_equal2 Rmult); [reflexivity|repeat f_equal; lia]] ].

  Theorem the_rules_of_concat_are_its_adjoint : each_form Op_concat s (as_defined True).
  Proof. each_form ltac:(by_parts). Qed.

  (** * At any rank *)

  Theorem the_rule_of_reshape_is_its_adjoint :
    each_form Op_reshape s (as_defined (count (any_shape s 0) = count (any_shape s 1))).
  Proof.
    apply Forall_one, implements_by_adjoint; [easy..|]. intros E x c d. each_pair.
    change (inner (any_shape s 1) c (view (any_shape s 1) (fun p => d O (index_at (any_shape s 0) p))) =
            inner (any_shape s 0) (view (any_shape s 0) (fun p => c (index_at (any_shape s 1) p))) (d O)).
    now rewrite inner_comm, <- !dot_by_index, E, dot_comm.
  Qed.

  Lemma strided_inside start : forall step part whole i,
    fits start step part whole -> inside part i -> inside whole (strided start step i).
  Proof.
    induction start as [|a start IH]; intros [|b step] [|m part] [|n whole] [|j i]; cbn; try tauto.
    intros [? ?] [? ?]. split; [|eauto]. destruct (Z_lt_le_dec b 0); nia.
  Qed.

  Theorem the_rule_of_slice_is_its_adjoint :
    each_form Op_slice s (as_defined
      (fits (any_integers s 2) (any_integers s 3) (any_shape s 1) (any_shape s 0))).
  Proof.
    apply Forall_one, implements_by_adjoint; [easy..|]. intros H x c d. each_pair. cbn.
    etransitivity; [apply (collect_is_adjoint _ (any_shape s 0) (strided _ _)); eauto using strided_inside|].
    apply sum_over_ext. intros j _. rewrite Rplus_0_l. f_equal. apply sum_over_ext. intros.
    now rewrite Rminus_0_r.
  Qed.

  Definition labels_in_range :=
    forall i, inside (any_shape s 1) i -> in_range (axis s) (any_shape s 0) (labels s i) i.

  Let place (i : index) := labelled (axis s) (any_shape s 0) (Zfloor (IZR (labels s i))) i.

  Lemma labels_point_inside i :
    labels_in_range -> inside (any_shape s 1) i -> points_inside (axis s) (any_shape s 0) (labels_ s i) i.
  Proof. intros H Hi%H. unfold points_inside. cbn. now rewrite Raux.Zfloor_IZR. Qed.

  Lemma place_inside : labels_in_range -> forall i, inside (any_shape s 1) i ->
      inside (any_shape s 0) (place i).
  Proof. intros H i Hi. exact (proj2 (proj2 (labels_point_inside i H Hi))). Qed.

  Theorem the_rule_of_gather_is_its_adjoint : each_form Op_gather s (as_defined labels_in_range).
  Proof.
    apply Forall_one, implements_by_adjoint; intros H.
    - split; [now apply labels_point_inside|easy].
    - split; [intros; now apply labels_point_inside|easy].
    - intros x c d. each_pair. cbn.
      etransitivity; [apply (collect_is_adjoint _ (any_shape s 0) place c (d O)), place_inside, H|].
      apply sum_over_ext. intros. now rewrite Rplus_0_l.
  Qed.

  Theorem the_rules_of_scatter_add_are_its_adjoint : each_form Op_scatter_add s (as_defined labels_in_range).
  Proof.
    apply Forall_one, implements_by_adjoint; intros H.
    - split; [intros; now apply labels_point_inside|easy].
    - intros g x. each_operand; [easy|]. split; [now apply labels_point_inside|easy].
    - intros x c d. each_pair.
      change (inner (any_shape s 0) c (fun j => d O j + collect (any_shape s 1) place (d 1%nat) j) =
              inner (any_shape s 0) c (d O) + inner (any_shape s 1) (fun i => c (place i)) (d 1%nat)).
      rewrite (inner_comm (any_shape s 1)), (collect_is_adjoint _ _ place _ c (place_inside H)).
      unfold inner. rewrite <- sum_over_plus. apply sum_over_ext. intros. ring.
  Qed.
End AnyExtents.
